"""Views and in-place writes, on top of values that never change.

A write rebinds a handle. A view remembers its base and the steps from it: it is derived again
when the base has changed, and a write through it is a functional update of the base.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from twinstep.framework.context import Context, context, using
from twinstep.framework.devices.placement import on_device
from twinstep.framework.errors import op_error
from twinstep.framework.ops import shape
from twinstep.framework.ops.elementwise import cast
from twinstep.framework.registry import Op
from twinstep.framework.sizes import Bindings, shapes_differ, substitute
from twinstep.framework.tensor import Tensor, snapshot, wrap

# Takes the old value, and whether its buffer may be overwritten; returns the new value.
Update: TypeAlias = Callable[[Tensor, bool], Tensor]


class Step(NamedTuple):
    """A `reshape`, `transpose` or `slice`, with its attributes."""

    op: Op[Tensor]
    attrs: dict[str, Any]

    def bound(self, bindings: Bindings) -> Step:
        """Return the step with the bound sizes filled in."""
        return Step(self.op, {name: substitute(x, bindings) for name, x in self.attrs.items()})

    def put_back(self, whole: Tensor, part: Tensor, overwrite: bool) -> Tensor:
        """Return `whole` with `part` in the place that this step selects."""
        if self.op is shape.reshape:
            return shape.reshape(part, shape=whole._type.shape)
        if self.op is shape.transpose:
            return shape.transpose(part, perm=shape.inverse(self.attrs["perm"]))
        window = {"starts": self.attrs["starts"], "steps": self.attrs["steps"]}
        result: Tensor = context.mode.apply(shape.update_slice, (whole, part), window, overwrite)
        return result


class Era:
    """The time for which a base keeps its type. After `rebind`, `heir` holds its old memory."""

    heir: Tensor | None = None


class View:
    """How a tensor derives from `base`.

    `path` is a linked list (earlier path, steps), so a view of a view costs constant time.
    Gradients flow between the two only if it is `linked`. `seen` is the base's value when the
    view was last derived, and `parent` the view that it was taken from, if any.
    """

    __slots__ = ("base", "era", "linked", "parent", "path", "seen")

    def __init__(self, base: Tensor, path: Any, linked: bool, seen: object = None) -> None:
        self.base, self.path, self.linked, self.seen = base, path, linked, seen
        self.parent: weakref.ref[Tensor] | None = None
        if base._era is None:
            base._era = Era()
        self.era = base._era

    def settle(self) -> Tensor:
        """Return the base, or its heir if it has since been rebound to another type."""
        while (heir := self.era.heir) is not None:
            self.base, self.era = heir, heir._era or Era()
            heir._era = self.era
        return self.base

    def is_current(self) -> bool:
        """Tell whether nothing that the view derives from has changed since it was derived."""
        above = self.settle()._view
        return (
            self.seen is not None
            and self.seen is self.base._data
            and (above is None or above.is_current())
        )

    def steps(self) -> list[Step]:
        """Return the steps from the base to the view."""
        steps: list[Step] = []
        path = self.path
        while path is not None:
            path, last = path
            steps += reversed(last)
        return steps[::-1]

    def refresh(self, tensor: Tensor) -> None:
        """Derive `tensor`, whose view this is, again if the base has changed."""
        base = self.base if self.era.heir is None else self.settle()
        if base._view is not None:
            base._view.refresh(base)
        if self.seen is base._data:
            return
        with using(mode=context.mode.home_of(base), recording=self.linked):
            fresh = follow(base, self.steps())
        tensor._data, self.seen = fresh._data, base._data
        if self.linked:
            tensor._node = fresh._node


def follow(tensor: Tensor, steps: Sequence[Step]) -> Tensor:
    """Apply `steps`, without making a view."""
    for op, attrs in steps:
        tensor = context.mode.apply(op, (tensor,), attrs)
    return tensor


def view_of(tensor: Tensor, *steps: Step) -> Tensor:
    """Apply `steps`, and return a result that shares its memory with `tensor`."""
    result = follow(tensor, steps or [Step(shape.reshape, {"shape": tensor._type.shape})])
    return as_view(result, tensor, steps)


def as_view(result: Tensor, tensor: Tensor, steps: Sequence[Step]) -> Tensor:
    """Make `result`, which has the value that `steps` give, share its memory with `tensor`."""
    own = context.mode.own(tensor)
    if result._node is None and own._node is not None:
        result._view = _unlinked(own, steps)
    elif own._view is not None and own._view.linked:
        result._view = View(own._view.base, (own._view.path, steps), True, own._view.seen)
        result._view.parent = weakref.ref(own)
    else:
        result._view = View(own, (None, steps), True, own._data)
    return result


def detach(tensor: Tensor) -> Tensor:
    """Return an untracked tensor that shares its memory with `tensor`."""
    result = snapshot(tensor, tracked=False)
    result._view = _unlinked(context.mode.own(tensor), ())
    return result


def _unlinked(own: Tensor, steps: Sequence[Step]) -> View:
    """Return a view of `own` whose base has no history, so that it keeps no graph alive."""
    above: list[View] = []
    while own._view is not None:
        above.append(own._view)
        own = own._view.settle()
    if not own.is_leaf:
        own._view = View(wrap(own._data, own._type), None, False, own._data)
        own = own._view.base
    path = above.pop().path if above else None
    for view in reversed(above):
        path = (path, view.steps()) if view.path else path
    return View(own, (path, steps) if steps else path, False, own._data)


def root_of(tensor: Tensor) -> Tensor:
    """Return the tensor whose memory `tensor` shares, or `tensor` itself."""
    while tensor._view is not None:
        tensor = tensor._view.settle()
    return tensor


def assign(target: Tensor, value: Tensor, op: str = "assign") -> Tensor:
    """Make `target`, and all that shares its memory, hold `value`; return `target`."""
    declared = target._type
    if value._type is declared and not (declared.dtype.differentiable and context.recording):
        mode = context.mode  # the short way, for optimizers and counters
        data = mode.own(value)._data  # first, since in a trace it may make the target a view
        own = mode.own(target)
        if own._view is None and (own._node is None or not context.recording):
            if mode is not Context.mode:  # eager would only find out if it may reuse the buffer
                mode.begin_write(own)
            own._data = data
            return target
    if value.dtype is not declared.dtype or shapes_differ(value._type.shape, declared.shape):
        problem = "an in-place result must keep the tensor's shape and dtype"
        raise op_error(ValueError, op, problem, target, value)
    if value._type.shape != declared.shape:
        value = shape.reshape(value, shape=declared.shape)
    held = snapshot(on_device(value, declared.device))
    write(target, lambda old, overwrite: held, op=op)
    return target


def apart_from(value: Tensor, target: Tensor) -> Tensor:
    """Return `value`, copied out if it is a view that would keep `target`'s buffer shared."""
    own = context.mode.own(value)
    if own._view is None or root_of(own) is not root_of(context.mode.own(target)):
        return snapshot(own)
    copy = cast(own, dtype=own.dtype)
    _let_go(own)
    return copy


def write(target: Tensor, update: Update, steps: Sequence[Step] = (), op: str = "assign") -> None:
    """Replace the part of `target` that `steps` select by what `update` makes of it."""
    own = context.mode.own(target)
    _require_writable(own, op)
    update = _through(steps, update)
    while own._view is not None:
        _let_go(own)
        update, own = _lifted(own, own._view, update), own._view.base
    result = update(own, context.mode.begin_write(own))
    own._data = result._data
    if context.recording:
        own._node = result._node


def _require_writable(own: Tensor, op: str) -> None:
    tracked = own._view.base if own._view is not None and own._view.linked else own
    if context.recording and tracked._node is not None and tracked.is_leaf:
        problem = "a leaf with stop_gradient=False can be changed in place only under no_grad()"
        raise op_error(ValueError, op, problem, own)


def rebind(target: Tensor, derive: Callable[[Tensor], Tensor], op: str) -> Tensor:
    """Make `target` stand for what `derive` makes of it, which may have another shape or dtype."""
    context.mode.retyped(target)
    own = context.mode.own(target)
    _require_writable(own, op)
    former = snapshot(own)
    former._view = own._view
    if own._node is not None and own.is_leaf:
        former._node = None
    new = context.mode.own(derive(former))
    if own._era is not None:
        own._era.heir = former
    own._data, own._type, own._view = new._data, new._type, new._view
    own._era = own._grad = None
    if context.recording or not own.dtype.differentiable:
        own._node = new._node
    elif own._node is not None:  # its history has the old type, so it starts afresh as a leaf
        own._node = own._leaf_node()
        if own._view is not None:
            own._view.linked = False
    return target


def _let_go(tensor: Tensor | None) -> None:
    """Drop the hold of a view, and of those it came from, on the base's buffer, until next used."""
    while tensor is not None and tensor._view is not None:
        tensor._data = tensor._view.seen = None
        tensor = None if tensor._view.parent is None else tensor._view.parent()


def _through(steps: Sequence[Step], update: Update) -> Update:
    def of_whole(whole: Tensor, overwrite: bool) -> Tensor:
        olds = [whole]
        for step in steps:
            olds.append(follow(olds[-1], [step]))
        new = update(olds.pop(), overwrite)
        for step in reversed(steps):
            new = step.put_back(olds.pop(), new, overwrite)
        return new

    return of_whole


def _lifted(tensor: Tensor, view: View, update: Update) -> Update:
    """Turn an update of a view into an update of its base."""
    if view.linked:
        return _through(view.steps(), update)

    def of_part(old: Tensor, overwrite: bool) -> Tensor:
        new = update(wrap(old._data, old._type, tensor._node), overwrite)
        if context.recording:
            tensor._node = new._node
        return snapshot(new, tracked=False)

    def of_base(base: Tensor, overwrite: bool) -> Tensor:
        new = _through(view.steps(), of_part)(snapshot(base, tracked=False), overwrite)
        return wrap(new._data, new._type, base._node)

    return of_base
