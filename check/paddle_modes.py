"""Runs a function and its gradients in each of Paddle's modes.

A reproduction includes this source, so each function uses only its arguments. `upstream` maps the
position of an output to its gradient, and `tracked` lists the inputs to differentiate by.
"""

from __future__ import annotations

from typing import Any


def eager(paddle: Any, function: Any, arrays: Any, tracked: Any, upstream: Any) -> Any:
    """Return the outputs, then the gradients, in dynamic mode."""
    paddle.disable_static()
    inputs = [paddle.to_tensor(x, stop_gradient=at not in tracked) for at, x in enumerate(arrays)]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    live = [at for at in upstream if not outputs[at].stop_gradient]
    grads = [None] * len(tracked)
    if live:
        seeds = [paddle.to_tensor(upstream[at]).astype(outputs[at].dtype) for at in live]
        sources = [inputs[at] for at in tracked]
        grads = paddle.grad([outputs[at] for at in live], sources, seeds, allow_unused=True)
    return [[None if x is None else x.numpy() for x in group] for group in (outputs, grads)]


def static(
    paddle: Any, function: Any, arrays: Any, tracked: Any, upstream: Any, prim: bool = False
) -> Any:
    """Return the outputs, then the gradients, from a Program; with `prim`, a decomposed one."""
    paddle.enable_static()
    paddle.base.core._set_prim_all_enabled(prim)
    program = paddle.static.Program()
    feed: dict[str, Any] = {}

    def data(array: Any) -> Any:
        name = f"x{len(feed)}"
        feed[name] = array
        return paddle.static.data(name, array.shape, array.dtype)

    with paddle.static.program_guard(program, paddle.static.Program()):
        inputs = [data(array) for array in arrays]
        for at in tracked:
            inputs[at].stop_gradient = False
        outputs = function(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        if prim:
            outputs = paddle.decomposition.decompose(program, outputs)
        live = [at for at in upstream if not outputs[at].stop_gradient]
        grads = [None] * len(tracked)
        if live:
            seeds = [data(upstream[at]).astype(outputs[at].dtype) for at in live]
            sources = [inputs[at] for at in tracked]
            grads = paddle.static.gradients([outputs[at] for at in live], sources, seeds)
    wanted = [x for x in [*outputs, *grads] if x is not None]
    fetched = iter(paddle.static.Executor(paddle.CPUPlace()).run(program, feed, wanted))
    return [[None if x is None else next(fetched) for x in group] for group in (outputs, grads)]
