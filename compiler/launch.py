"""A kernel call whose buffers have no addresses yet."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from twinstep.compiler.fusion import Group
from twinstep.compiler.graph import Kind, Node
from twinstep.compiler.native.driver import Note
from twinstep.compiler.native.loader import Kernel

_MOST_NAMED = 8


class Pointer(NamedTuple):
    """The address `offset` bytes into the memory that `storage` owns."""

    storage: Node
    offset: int = 0

    @staticmethod
    def into(node: Node, element: int = 0) -> "Pointer":
        """The address of one of the node's elements."""
        return Pointer(node.storage, element * node.dtype.itemsize)


# An array stands for the address of its data, and a kernel for the address of its code.
Argument = int | Pointer | NDArray[Any] | Kernel


class Launch(NamedTuple):
    """`kernel` over `items` work items, which threads share `chunk` at a time unless that is 0."""

    kernel: Kernel
    arguments: Sequence[Argument]
    items: int
    chunk: int
    note: Note


def describe(group: Group, stored: Container[Node]) -> Note:
    """What a person reading a plan or a profile is told about a group."""
    nodes, head = group.nodes, group.head
    inside = set(nodes)
    names = [f"reduce_{node.op}" if node.kind is Kind.REDUCE else node.op for node in nodes]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    if head.views:
        shape = "x".join(str(list(view.shape)) for view in head.views)
    else:
        width = group.width or (group.span.inner if group.span else 1)
        shape = str([group.trips // width, width] if width > 1 else [group.trips])
    moved = {
        access.node: min(access.node.size, node.trips)
        for node in nodes
        for access in node.operands
        if access.node not in inside
    }
    moved |= {view.node: min(view.node.size, view.size) for view in head.views}
    moved |= {node: min(node.size, node.trips) for node in nodes if node in stored}
    return Note(
        f"{'+'.join(names)} {shape}",
        sum(node.trips for node in nodes),
        sum(count * node.dtype.itemsize for node, count in moved.items()),
        tuple(dict.fromkeys(node.line for node in nodes if node.line)),
    )
