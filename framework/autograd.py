"""Differentiation as users ask for it, in every mode: `backward`, `grad` and hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from twinstep.framework.backward import Seeds, accumulate, walk
from twinstep.framework.context import context
from twinstep.framework.errors import op_error
from twinstep.framework.operands import as_tensor, full_like
from twinstep.framework.ops.shape import reshape
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, snapshot

Tensors: TypeAlias = "Tensor | Sequence[Tensor]"
Upstream: TypeAlias = "Tensor | Sequence[Tensor | None] | None"


def listed(tensors: Any, op: str) -> list[Tensor]:
    """Return one tensor, several or None as a list."""
    if isinstance(tensors, Tensor):
        return [tensors]
    if tensors is None:
        return []
    if not isinstance(tensors, (list, tuple, set)) or not all(
        isinstance(x, Tensor) for x in tensors
    ):
        raise op_error(TypeError, op, f"expected a Tensor or a list of them, not {tensors!r}")
    return list(tensors)


def _node(tensor: Tensor) -> Node | None:
    return context.mode.own(tensor)._node


def _seeds(outputs: Tensors, upstream: Upstream, op: str) -> Seeds:
    """Pair each output's node with its upstream gradient, which is ones by default."""
    tensors = listed(outputs, op)
    given = list(upstream) if isinstance(upstream, (list, tuple)) else [upstream]
    if upstream is None:
        given *= len(tensors)
    if len(given) != len(tensors):
        raise op_error(
            ValueError, op, f"{len(given)} upstream gradients for {len(tensors)} outputs"
        )
    seeds = []
    for output, value in zip(tensors, given, strict=True):
        seed = full_like(output, 1) if value is None else as_tensor(value, output.dtype)
        if seed._type is not output._type:
            if shapes_differ(seed._type.shape, output._type.shape):
                problem = "an upstream gradient must have its output's shape"
                raise op_error(ValueError, op, problem, output, seed)
            seed = reshape(seed, shape=output._type.shape)
        seeds.append((_node(output), seed))
    return seeds


def backward(tensors: Tensors, grad_tensors: Upstream = None, retain_graph: bool = False) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf that they depend on."""
    with context.mode.training():
        accumulate(_seeds(tensors, grad_tensors, "backward"), retain=retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Upstream = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
) -> list[Any]:
    """Return the gradient of `outputs` for each of `inputs`, and leave `.grad` alone.

    With `create_graph` the results can be differentiated again. An input that the outputs do not
    depend on is an error, or with `allow_unused` gets None.
    """
    if not only_inputs:
        raise op_error(NotImplementedError, "grad", "only_inputs=False is not supported")
    wanted = listed(inputs, "grad")
    nodes = list(map(_node, wanted))
    found = walk(
        _seeds(outputs, grad_outputs, "grad"),
        set(filter(None, nodes)),
        retain=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        blocked=set(filter(None, map(_node, listed(no_grad_vars, "grad")))),
    )
    for position, node in enumerate(nodes):
        if node not in found and not allow_unused:
            why = "has stop_gradient=True" if node is None else "is not used by the outputs"
            problem = f"input {position} {why}; allow_unused=True gives None for it"
            raise op_error(ValueError, "grad", problem, wanted[position])
    return [
        snapshot(found[node], create_graph) if node and node in found else None for node in nodes
    ]


class HookHandle:
    """Takes a hook off again."""

    def __init__(self, hooks: dict[Any, Any], key: object) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> bool:
        """Remove the hook, and tell whether it was still there."""
        return self._hooks.pop(self._key, None) is not None


def _tracked(tensor: Tensor, op: str) -> Node:
    if (node := _node(tensor)) is None:
        raise op_error(RuntimeError, op, "the tensor has stop_gradient=True", tensor)
    return node


def register_hook(tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` with the tensor's whole gradient; a tensor that it returns replaces that."""
    node = _tracked(tensor, "register_hook")
    if node.hooks is None:
        node.hooks = {}
    key = object()
    node.hooks[key] = hook
    return HookHandle(node.hooks, key)


def retain_grads(tensor: Tensor) -> None:
    """Make `backward` fill the `.grad` of a tensor that is not a leaf."""
    _tracked(tensor, "retain_grads").sink = weakref.ref(context.mode.own(tensor))
