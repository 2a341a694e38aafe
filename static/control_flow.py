"""`cond` and `while_loop`: Python's `if` and `while` in eager mode, and one op in a Program.

In a traced function they become an op where that gives exactly what eager mode gives. Otherwise
they run as Python, whose path is then guarded.
"""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.framework import dtypes
from twinstep.framework.builder import Builder
from twinstep.framework.context import context, using
from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_tensor, astype
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import differ
from twinstep.framework.tensor import Tensor, snapshot
from twinstep.framework.views import assign
from twinstep.static import nest
from twinstep.static.blocks import Block, enclosing_tracer, outer_operands
from twinstep.static.control_ops import cond_op, merged, while_op
from twinstep.static.tracing.purity import same
from twinstep.static.tracing.watch import SideEffect


def _predicate(value: TensorLike, op: str) -> Tensor:
    tensor = as_tensor(value)
    if differ(tensor._type.size, 1):
        raise op_error(ValueError, op, "the condition must have exactly one element", tensor)
    return reshape(astype(tensor, dtypes.bool_), shape=())


def _copied(value: Any) -> Any:
    """Return a nest whose tensors share no memory with those of `value`, as an op's results do."""
    return nest.map_leaves(
        lambda x: reshape(x, shape=x._type.shape) if isinstance(x, Tensor) else x, value
    )


def _as_op_or_python(as_op: Callable[[], Any], as_python: Callable[[], Any]) -> Any:
    tracer = enclosing_tracer()
    if tracer is None:
        return as_op() if isinstance(context.mode, Builder) else as_python()
    if isinstance(context.mode, Block):
        return as_op()
    if tracer.watch is not None:
        # An error counts only if it is on the path that Python takes.
        with contextlib.suppress(SideEffect, Exception):
            return as_op()
    return as_python()


def _numbers_as_tensors(value: Any) -> Any:
    return nest.map_leaves(lambda x: as_tensor(x) if isinstance(x, numbers.Number) else x, value)


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in nest.leaves(value) if isinstance(leaf, Tensor)]


def _with_tensors(template: Any, tensors: Sequence[Tensor]) -> Any:
    given = iter(tensors)
    return nest.map_leaves(lambda x: next(given) if isinstance(x, Tensor) else x, template)


def _alike(first: Any, second: Any) -> bool:
    """Tell whether two nests differ in their tensors alone."""
    shapes = [nest.describe(value, lambda _: True) for value in (first, second)]
    return shapes[0] == shapes[1] and all(
        same(a, b) or (isinstance(a, Tensor) and isinstance(b, Tensor))
        for a, b in zip(nest.leaves(first), nest.leaves(second), strict=True)
    )


def _store(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        tracked = value._node is not None or not (target.is_leaf or target.stop_gradient)
        with using(recording=context.recording and tracked):
            assign(target, value)


def cond(
    pred: TensorLike,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
    return_names: None = None,
) -> Any:
    """Return `true_fn()` if `pred` holds, and else `false_fn()`. Only that branch runs.

    The branches may use and change any tensor around them. In a Program they must return nests of
    the same structure, dtypes and ranks; a size in which they differ is unknown.
    """
    if return_names is not None:
        raise op_error(NotImplementedError, "cond", "return_names is not supported")
    branches = [(lambda: None) if branch is None else branch for branch in (true_fn, false_fn)]
    if not all(map(callable, branches)):
        raise op_error(TypeError, "cond", "true_fn and false_fn must be functions or None")

    def as_python() -> Any:
        return _copied(branches[0 if _predicate(pred, "cond") else 1]())

    if not isinstance(pred, Tensor):
        return as_python()
    return _as_op_or_python(lambda: _cond_op(_predicate(pred, "cond"), branches), as_python)


def _cond_op(pred: Tensor, branches: Sequence[Callable[[], Any]]) -> Any:
    blocks = then, otherwise = Block("cond"), Block("cond")
    results = [block.call(branch) for block, branch in zip(blocks, branches, strict=True)]
    if not _alike(*results) and enclosing_tracer() is None:
        results = [
            block.call(_numbers_as_tensors, x) for block, x in zip(blocks, results, strict=True)
        ]
    if not _alike(*results):
        then.refuse("the two branches must return the same structure", ValueError)
    written = list({id(x): x for block in blocks for x in block.written()}.values())
    outputs = [
        block.results([*_tensors(x), *written]) for block, x in zip(blocks, results, strict=True)
    ]
    sources = [
        [block.sources.get(var) for var in out] for block, out in zip(blocks, outputs, strict=True)
    ]
    # In eager mode the branch not taken gives no gradient at all, where the op would give zeros.
    if enclosing_tracer() is not None and sources[0] != sources[1]:
        raise SideEffect
    operands = outer_operands(blocks)
    if not outputs[0]:
        return results[0]
    values = cond_op(
        pred,
        *operands,
        then=then.closed(operands, [], outputs[0]),
        otherwise=otherwise.closed(operands, [], outputs[1]),
    )
    tensors = [snapshot(x, bool(a or b)) for x, a, b in zip(values, *sources, strict=True)]
    _store(written, tensors[len(tensors) - len(written) :])
    return _with_tensors(results[0], tensors)


def while_loop(
    cond: Callable[..., TensorLike],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return them.

    The tensors given are not changed. In a Program each must keep its dtype and rank; its sizes
    may change. `is_test` is a hint that no gradient is needed, and changes nothing.
    """
    if not (callable(cond) and callable(body) and isinstance(loop_vars, list | tuple)):
        raise op_error(TypeError, "while_loop", "expected two functions and a list of variables")
    if not loop_vars:
        raise op_error(ValueError, "while_loop", "loop_vars is empty")

    def step(*variables: Any) -> list[Any]:
        result = body(*variables)
        after = list(result) if isinstance(result, list | tuple) else [result]
        if len(after) != len(variables):
            problem = f"the body returned {len(after)} values for {len(variables)} variables"
            raise op_error(ValueError, "while_loop", problem)
        return after

    def test(*variables: Any) -> Tensor:
        return _predicate(cond(*variables), "while_loop")

    def as_python() -> list[Any]:
        variables: list[Any] = _copied(list(loop_vars))
        while test(*variables):
            variables = _copied(step(*variables))
        return variables

    return _as_op_or_python(lambda: _Loop(test, step, list(loop_vars)).apply(), as_python)  # type: ignore[no-any-return]


class _Loop:
    """Builds a loop's body until its variables' sizes and tracking no longer change."""

    def __init__(
        self, test: Callable[..., Tensor], step: Callable[..., list[Any]], start: list[Any]
    ) -> None:
        self._test, self._step, self._tracer = test, step, enclosing_tracer()
        self._start = start if self._tracer else _numbers_as_tensors(start)
        self._initial = list(map(context.mode.own, _tensors(self._start)))
        self._types = [x._type for x in self._initial]
        self._sources: list[frozenset[object]] = [
            frozenset([at] if x._node is not None and context.recording else [])
            for at, x in enumerate(self._initial)
        ]

    def _built(self, function: Callable[..., Any]) -> tuple[Block, list[Any], Any]:
        block = Block("while_loop")
        variables = list(map(block.add_variable, self._types, self._sources))
        inputs = [variable._data for variable in variables]
        return block, inputs, block.call(function, *_with_tensors(self._start, variables))

    def _widen(self, block: Block, outputs: list[Any]) -> bool:
        """Cover what one more iteration gives, and tell whether that changed anything."""
        types = [
            type.like(
                new if old == first else old
                for old, first, new in zip(
                    type.shape, x._type.shape, merged(type, var.type).shape, strict=True
                )
            )
            for type, x, var in zip(self._types, self._initial, outputs, strict=False)
        ]
        sources = [
            old | {"tracked"} if not old and var in block.sources else old
            for old, var in zip(self._sources, outputs, strict=False)
        ]
        changed = types != self._types or sources != self._sources
        self._types, self._sources = types, sources
        return changed

    def apply(self) -> list[Any]:
        """Append the op, and return the variables after it."""
        while True:
            body, body_inputs, after = self._built(self._step)
            if self._tracer is None:
                after = body.call(_numbers_as_tensors, after)
            if not _alike(self._start, after):
                body.refuse("the body must return the structure of loop_vars", ValueError)
            written = body.written()
            outputs = body.results([*_tensors(after), *written])
            if not self._widen(body, outputs):
                break
        test, test_inputs, pred = self._built(self._test)
        if test.written():
            test.refuse("the condition must not change tensors")
        count = len(self._initial)
        outputs = outputs[count:] + outputs[:count]
        tracked = [var in body.sources for var in outputs]
        if self._tracer is not None:
            self._keep_exact(any(tracked) or any(self._sources))
        elif context.recording:
            given = (*written, *self._initial)
            tracked = [a or (x._node is not None) for a, x in zip(tracked, given, strict=True)]
        changed = set(map(id, written))
        used = outer_operands([body, test], self._initial)
        operands = [*(x for x in used if id(x) not in changed), *written]
        values = while_op(
            *operands,
            *self._initial,
            condition=test.closed(operands, test_inputs, test.results([pred])),
            body=body.closed(operands, body_inputs, outputs),
        )
        tensors = list(map(snapshot, values, tracked))
        _store(written, tensors[: len(written)])
        return _with_tensors(self._start, tensors[len(written) :])  # type: ignore[no-any-return]

    def _keep_exact(self, has_gradients: bool) -> None:
        assert self._tracer is not None
        if len(self._tracer.reads) > self._tracer.loop_entries:
            # A later call would run the loop before it learns that it is on another path.
            raise SideEffect
        if has_gradients and context.mode is self._tracer:
            # Without an iteration eager mode gives no gradients at all, and the op gives zeros.
            self._tracer.loop_entries += 1
            if not self._test(*_copied(self._start)):
                raise SideEffect
