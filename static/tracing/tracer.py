"""The Mode of a function that is being traced: it builds a Program, and behaves as eager does."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from twinstep.framework.builder import Builder
from twinstep.framework.context import Context, user_line, using
from twinstep.framework.devices.backend import to_host
from twinstep.framework.dtypes import Array
from twinstep.framework.ir import State
from twinstep.framework.mode import T
from twinstep.framework.operands import as_tensor
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import Dim, Extent
from twinstep.framework.tape import Node
from twinstep.framework.tensor import Tensor, snapshot, wrap
from twinstep.framework.types import TensorType
from twinstep.framework.variable import Handles, Var
from twinstep.framework.views import View, assign, root_of
from twinstep.static.tracing.evaluator import Evaluator
from twinstep.static.tracing.facts import Bits, bits_of
from twinstep.static.tracing.handlers import is_handled, may_fail
from twinstep.static.tracing.shadow import Shadow
from twinstep.static.tracing.tensor_guards import guard_grad, guard_use
from twinstep.static.tracing.watch import Watch

R = TypeVar("R")

BY_REQUEST = "it calls a function marked not_to_static"


class Reason(NamedTuple):
    """Why something happened, and the user's line."""

    text: str
    line: str

    def __str__(self) -> str:
        return f"{self.text} (at {self.line})"


class Read(NamedTuple):
    """A value that Python saw."""

    var: Var
    bits: Bits
    line: str


class Tracer(Builder):
    """Records one call. Tensors from outside stay as they are until the Program has run.

    A shadow shares its tensor's node, so a backward pass inside goes on into a graph outside.
    `obstacles` lists why the trace cannot stand for later calls.
    """

    def __init__(self, watched: bool, stores: Collection[tuple[int, object]]) -> None:
        super().__init__()
        self.program.key = self.handles = Handles()
        self.shadows: list[Shadow] = []
        self.reads: list[Read] = []
        self.obstacles: list[Reason] = []
        self.is_new_state = False
        self.catches = False  # whether its Python could handle an error of the Program's
        self.fallible: list[Var] = []  # computed even if unused, since eager mode might raise
        self._caller = id(sys._getframe(1))
        self.loop_entries = 0  # the reads that only tell whether a `while_loop` runs at all
        self.first_order = Node(None, ()).order
        self.evaluator = Evaluator(self.program)
        self.watch = Watch(self.refuse, stores) if watched else None
        self.joined: set[int] = set()  # the ids of the roots whose views are views inside too
        self._sharing: dict[int, list[Shadow]] = {}  # by the id of their root
        self._roots: dict[Var, int] = {}  # of the inputs
        self._written: set[int] = set()
        self._unjoined: set[int] = set()  # the roots that are both shared and written to

    def refuse(self, text: str, line: str | None = None) -> None:
        """Note that the Python must run again on the next call."""
        self.obstacles.append(Reason(text, line or user_line()))

    def unwatched(self, function: Callable[..., R], *args: Any) -> R:
        """Return `function(*args)`, which is not the traced function's work."""
        return function(*args) if self.watch is None else self.watch.unwatched(function, *args)

    def release(self) -> None:
        """Let go of the call's objects now, not when the collector finds this tracer's cycles."""
        for shadow in self.shadows:
            shadow.on_grad = None
        if self.watch is not None:
            vars(self.watch.reach).clear()
        self.handles.clear()
        vars(self).clear()

    # Tensors from outside.

    def own(self, tensor: Tensor) -> Tensor:
        """Return `tensor` if the trace made it, and otherwise its shadow."""
        if self._unjoined:
            self._join_written()
        return super().own(tensor)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if (state := self.program.state.get(id(tensor))) is not None:
            return state.shadow
        return self.capture(tensor)

    def add_state(self, tensor: Tensor) -> Tensor:
        """Add an input for `tensor`. A view is an input of its own, whatever it is a view of."""
        Context.mode.own(tensor)
        shadow = Shadow(tensor, self.add_input(tensor._type)._data, self._use_grad)
        if self.watch is not None:
            self.unwatched(guard_use, self.watch.reach, tensor)
        self.program.state[id(tensor)] = State(tensor, shadow.first_var, shadow)
        self.shadows.append(shadow)
        self.evaluator.add_input(shadow.first_var, tensor)
        root = self._roots[shadow.first_var] = id(root_of(tensor))
        group = self._sharing.setdefault(root, [])
        group.append(shadow)
        if root in self.joined:
            self._join(shadow)
        elif len(group) > 1 and root in self._written:
            self._unjoined.add(root)
            self._join_written()
        return shadow

    def begin_write(self, tensor: Tensor) -> bool:
        """Note a first write to memory from outside."""
        if (root := self._roots.get(tensor._data)) is not None and root not in self.joined:
            self._written.add(root)
            if len(self._sharing[root]) > 1:
                self._unjoined.add(root)
        return super().begin_write(tensor)

    def _use_grad(self, tensor: Tensor) -> None:
        if self.watch is not None:
            self.unwatched(guard_grad, self.watch.reach, tensor)

    def _join_written(self) -> None:
        """Make tensors that share memory outside do so inside, once one of them is written to."""
        for root in list(self._unjoined):
            group = self._sharing[root]
            written = next((shadow for shadow in group if shadow.is_written), None)
            if written is None or root not in self._unjoined:  # the write has only begun
                continue
            self._unjoined.remove(root)
            self.joined.add(root)
            value = snapshot(written)
            for shadow in list(group):
                self._join(shadow)
            if written.given._view is not None:
                with using(recording=value._node is not written.first_node):
                    assign(written, value)

    def _join(self, shadow: Shadow) -> None:
        if self.watch is not None and self.watch.reach.routes.name_of(shadow.given):
            self.refuse("it writes to memory that an argument shares with another tensor")
        if (view := shadow.given._view) is not None:
            shadow._view = View(self.own(view.settle()), view.path, view.linked)

    def is_joined(self, shadow: Shadow) -> bool:
        """Tell whether `shadow` is a view whose writes have gone to its base's shadow."""
        return shadow.given._view is not None and id(root_of(shadow.given)) in self.joined

    def retyped(self, tensor: Tensor) -> None:
        """Make a tensor from outside the trace's own, since its new shape must show at once.

        A new handle takes over its memory outside, and its shadow.
        """
        shadow = self.own(tensor)
        if not isinstance(shadow, Shadow) or shadow is tensor:
            return
        self.refuse("it changes the shape or dtype of a tensor from outside in place")
        shadow.given = heir = wrap(tensor._data, tensor._type, tensor._node)
        heir._view = tensor._view
        if tensor._era is not None:
            tensor._era.heir, tensor._era = heir, None
        self.program.state[id(heir)] = self.program.state.pop(id(tensor))._replace(handle=heir)
        self.evaluator.add_input(shadow.first_var, heir)
        tensor._data, tensor._node = shadow._data, shadow._node
        tensor._view = View(shadow, (None, ()), True, shadow._data)
        self.handles.append(weakref.ref(tensor))

    def create_state(self, make: Callable[[], T]) -> T:
        """Compute lasting state at once, so that this trace uses it as later ones will."""
        made = make()
        self.is_new_state = True
        if isinstance(made._data, Var):
            made._data, made._view = self.unwatched(self.evaluator.value, made._data), None
        return made

    def parameters(self) -> list[Tensor]:
        """Return none, as eager mode does."""
        return []

    # Values.

    def run(
        self, signature: Signature, values: list[Any], overwrite: bool
    ) -> tuple[Sequence[Any], Sequence[TensorType]]:
        """Append the call. Sizes that depend on data get the same symbols in every trace."""
        if signature.op.composite is not None and not signature.op.builtin:
            with using(recording=False):  # a user's rule may read Python state, so it is watched
                results = signature.expand(list(map(wrap, values, signature.inputs)))
            return [self.own(x)._data for x in results], [x._type for x in results]
        outputs, types = super().run(signature, values, overwrite)
        if signature.op.dynamic:
            types = self.evaluator.rename_sizes(outputs)
        if outputs and may_fail(signature.op, values):
            if is_handled(self._caller):
                self.catches = True
                try:
                    self.unwatched(self.evaluator.value, outputs[0])
                except Exception:
                    self.refuse("it catches an error")
                    raise
            self.fallible.append(outputs[0])
        return outputs, types

    def read(self, tensor: Tensor) -> Array:
        """Evaluate the Program so far, and remember that the rest depends on this value."""
        var = self.own(tensor)._data
        value = to_host(self.unwatched(self.evaluator.value, var))
        if var.constant is None:
            self.reads.append(Read(var, bits_of(value), user_line()))
        return value

    def can_read(self, tensor: Tensor) -> bool:
        """Say yes: any value can be evaluated."""
        return True

    def resolve(self, size: Extent) -> Extent:
        """Return the value of a size that depends on data."""
        return int(self.read(as_tensor(size))) if isinstance(size, Dim) else size
