"""The record of differentiable ops. Eager runs and Programs keep the same one."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinstep.framework.signature import Signature
    from twinstep.framework.tensor import Tensor

orders = itertools.count()


class Node:
    """One recorded call or, without a signature, a leaf or a plain link to its parent.

    `parents` has a node for each tracked input. `inputs` and `outputs` hold the values that the
    gradient rule reads, and `inputs` is None once a backward pass has freed them. `sink` is the
    tensor whose `.grad` takes the gradient. A parent's `order` is always lower than its child's.
    """

    __slots__ = (
        "__weakref__",
        "hooks",
        "inputs",
        "order",
        "outputs",
        "parents",
        "signature",
        "sink",
    )

    def __init__(
        self,
        signature: Signature | None,
        parents: Sequence[Node | None],
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
    ) -> None:
        self.signature = signature
        self.parents = parents
        self.inputs: Sequence[Any] | None = inputs
        self.outputs = outputs
        self.order = next(orders)
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] | None = None
        self.sink: weakref.ref[Tensor] | None = None


class Hub(Node):
    """A recorded call with several outputs, each of which has a Port."""

    __slots__ = ("ports",)
    ports: dict[int, weakref.ref[Port]]

    def port(self, position: int) -> Port:
        """Return the node of one output."""
        port = self.ports[position]() if position in self.ports else None
        if port is None:
            port = Port(None, (self,))
            port.position = position
            self.ports[position] = weakref.ref(port)
        return port


class Port(Node):
    """One output of a Hub."""

    __slots__ = ("position",)
    position: int


class Region(Hub):
    """Many recorded calls as one node, without a signature, which finds its own gradients."""

    __slots__ = ()

    def pull(
        self, upstream: dict[int, Tensor], needs: Sequence[bool], retain: bool
    ) -> Sequence[Tensor | None]:
        """Return the parents' gradients, given those of some of the ports."""
        raise NotImplementedError
