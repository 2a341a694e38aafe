"""The backward walk. It calls ordinary ops, so it serves eager runs and Programs alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from twinstep.framework.context import context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.errors import op_error
from twinstep.framework.mode import wrap_all
from twinstep.framework.operands import astype
from twinstep.framework.ops import complex as complex_ops
from twinstep.framework.ops.elementwise import add
from twinstep.framework.ops.shape import reshape, sum_to
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import shapes_differ
from twinstep.framework.tape import Hub, Node, Port, Region
from twinstep.framework.tensor import Grad, Tensor, snapshot, wrap
from twinstep.framework.types import TensorType

Seeds = Sequence[tuple[Node | None, Tensor]]

_order = operator.attrgetter("order")


class AfterBackward:
    """A hook that leaves gradients alone, and acts once after all `.grad`s have been filled."""

    def __call__(self, grad: Tensor) -> None:
        """Do nothing yet."""

    def finish(self) -> None:
        """Act on the gradients."""
        raise NotImplementedError


def accumulate(seeds: Seeds, *, retain: bool = False, create_graph: bool = False) -> None:
    """Add to the `.grad` of every leaf that the seeded nodes depend on."""
    found = walk(seeds, None, retain=retain, create_graph=create_graph)
    with using(recording=create_graph, autocast=None):
        for node, grad in found.items():
            if node.sink is not None and (tensor := node.sink()) is not None:
                own = context.mode.own(tensor)
                if own._grad is None or own._grad is Grad.CLEARED:
                    own._grad = snapshot(grad, tracked=create_graph)
                else:
                    own._grad = add(own._grad, grad)
        hooks = (hook for node in found if node.hooks for hook in node.hooks.values())
        for hook in dict.fromkeys(hook for hook in hooks if isinstance(hook, AfterBackward)):
            hook.finish()


def walk(
    seeds: Seeds,
    targets: Collection[Node] | None,
    *,
    retain: bool,
    create_graph: bool,
    blocked: Collection[Node] = (),
) -> dict[Node, Tensor]:
    """Carry gradients from `seeds` to `targets`, or else to every node that has a sink.

    Nothing flows through `blocked`. Unless `retain` is set, the values that were read are freed.
    """
    useful = _useful_nodes(seeds, targets, blocked)
    is_useful = useful.__contains__
    pending: dict[Any, Any] = {}
    found = {}
    with using(recording=create_graph, autocast=None):
        for node, seed in seeds:
            if node in useful:
                pending[node] = add(pending[node], seed) if node in pending else seed
        for node in reversed(useful):
            if (grad := pending.pop(node, None)) is None:
                continue
            if node.hooks:
                grad = _run_hooks(node, grad)
            if node.sink is not None if targets is None else node in targets:
                found[node] = grad
            parents = node.parents
            if not parents or True not in (needs := tuple(map(is_useful, parents))):
                continue
            shares: Sequence[Tensor | None]
            if node.signature is not None:
                shares = _input_grads(node, node.signature, grad, needs)
                if not retain:
                    node.inputs, node.outputs = None, ()
            elif isinstance(node, Port):
                pending.setdefault(parents[0], {})[node.position] = grad
                continue
            else:
                shares = node.pull(grad, needs, retain) if isinstance(node, Region) else [grad]
            for at, parent in enumerate(parents):
                if needs[at] and (share := shares[at]) is not None:
                    pending[parent] = add(pending[parent], share) if parent in pending else share
    return found


def _useful_nodes(
    seeds: Seeds, targets: Collection[Node] | None, blocked: Collection[Node]
) -> dict[Node, None]:
    """Return the nodes between the seeds and the targets, oldest first."""
    oldest = min(map(_order, targets)) if targets else -1
    reached = {None, *blocked}
    ordered = []
    stack: list[Any] = [node for node, _ in seeds]
    while stack:
        node = stack.pop()
        if node not in reached and node.order >= oldest:
            reached.add(node)
            ordered.append(node)
            stack += node.parents
    ordered.sort(key=_order)
    if targets is None:
        return dict.fromkeys(ordered)
    useful: dict[Node, None] = {}
    none_useful = useful.keys().isdisjoint
    for node in ordered:
        if node in targets or not none_useful(node.parents):
            useful[node] = None
    return useful


def _run_hooks(node: Node, grad: Tensor) -> Tensor:
    for hook in list((node.hooks or {}).values()):
        given = snapshot(grad)  # other nodes may share the handle, and a hook may write to it
        changed = hook(given)
        grad = given if changed is None else fit_gradient(changed, grad._type, "register_hook")
    return grad


def _input_grads(
    node: Node, signature: Signature, upstream: Any, needs: tuple[bool, ...]
) -> list[Tensor | None]:
    op = signature.op
    if node.inputs is None:
        problem = "its saved values were freed by an earlier backward pass; pass retain_graph=True"
        raise op_error(RuntimeError, op.name, problem, *signature.inputs)
    inputs, types = [*node.inputs], signature.inputs
    for at, value in enumerate(inputs):
        if value is not None:
            inputs[at] = wrap(value, types[at], node.parents[at])
    out: Any = None
    if isinstance(node, Hub):
        outputs = enumerate(signature.outputs)
        upstream = tuple([upstream[at] if at in upstream else _zero_grad(t) for at, t in outputs])
        out = wrap_all(node.outputs, signature.outputs, node) if node.outputs else ()
    elif node.outputs:
        out = wrap(node.outputs[0], signature.outputs[0], node)
    if op.grad is None:
        grads = _through_rule(signature, upstream, inputs, needs)
    elif op.holomorphic and signature.outputs[0].dtype.kind == "c":
        grads = op.grad.apply(signature, complex_ops.conj(upstream), inputs, out, needs)
        grads = [None if grad is None else complex_ops.conj(grad) for grad in grads]
    else:
        grads = op.grad.apply(signature, upstream, inputs, out, needs)
    if len(grads) != len(needs):
        problem = f"the gradient rule gave {len(grads)} gradients for {len(needs)} inputs"
        raise op_error(ValueError, op.name, problem, *signature.inputs)
    fitted: list[Tensor | None] = [None] * len(needs)
    for at, type in enumerate(types):
        if needs[at] and (grad := grads[at]) is not None and type.dtype.differentiable:
            exact = grad.__class__ is Tensor and grad._type is type
            fitted[at] = grad if exact else fit_gradient(grad, type, op.name, op.broadcasts)
    return fitted


def _zero_grad(type: TensorType) -> Tensor | None:
    return context.mode.zeros(type) if type.dtype.differentiable else None


def _through_rule(
    signature: Signature, upstream: Any, inputs: list[Any], needs: tuple[bool, ...]
) -> Sequence[Tensor | None]:
    if signature.op.composite is None:
        problem = "it has neither a gradient rule nor a composite rule"
        raise op_error(NotImplementedError, signature.op.name, problem, *signature.inputs)
    upstreams = [upstream] if signature.single else upstream
    return pull_back(signature.expand, inputs, upstreams, needs)


def pull_back(
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    inputs: Sequence[Tensor],
    upstreams: Sequence[Tensor | None],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    """Run `function(inputs)` on the tape, and return the gradients of the inputs in `needs`.

    The gradients are differentiable in turn if gradients are being recorded.
    """
    owned = list(map(context.mode.own, inputs))
    # A link of its own keeps apart an input that is passed twice or computed from another.
    links = [
        Node(None, (x._node,)) if need else x._node for x, need in zip(owned, needs, strict=True)
    ]
    with using(recording=True):
        outputs = function([wrap(x._data, x._type, n) for x, n in zip(owned, links, strict=True)])
    seeds = [
        (context.mode.own(out)._node, grad)
        for out, grad in zip(outputs, upstreams, strict=True)
        if grad is not None
    ]
    targets = {link for link, need in zip(links, needs, strict=True) if need and link is not None}
    found = walk(seeds, targets, retain=True, create_graph=context.recording)
    return [found.get(link) if link in targets else None for link in links]


def fit_gradient(grad: Tensor, type: TensorType, op: str, broadcast: bool = False) -> Tensor:
    """Give a gradient exactly its input's shape, dtype and device."""
    if not isinstance(grad, Tensor):
        raise op_error(TypeError, op, f"a gradient must be a Tensor, not {grad.__class__.__name__}")
    if grad._type is type:
        return grad
    if broadcast:
        grad = sum_to(grad, type.shape)
    elif shapes_differ(grad._type.shape, type.shape):
        raise op_error(ValueError, op, f"the gradient is {grad._type}, but its input is {type}")
    if grad._type.shape != type.shape:
        grad = reshape(grad, shape=type.shape)
    return on_device(astype(grad, type.dtype), type.device)
