"""Turns a graph into kernel calls and host ops, and decides which results overwrite their input."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from twinstep.compiler.fusion import Group, fuse
from twinstep.compiler.generated import lower_product, lower_random
from twinstep.compiler.graph import Graph, Kind, Node, View
from twinstep.compiler.launch import Launch
from twinstep.compiler.loops.lower import lower_loops
from twinstep.compiler.native.target import Target
from twinstep.compiler.options import Options
from twinstep.compiler.recompute import recompute_cheap_values


class Steps(NamedTuple):
    """What to run, in order: kernel calls, and the groups that can fail or that run on the host.

    `shared` maps a storage to the earlier one whose memory it takes over.
    """

    steps: list[tuple[Group, Launch | None]]
    shared: dict[Node, Node]


def lower_graph(
    graph: Graph, overwrite: Mapping[int, int], target: Target, options: Options
) -> Steps:
    """The steps of `graph`, which leave each output of `overwrite` in the memory of its input."""
    replaces = {
        graph.outputs[output].node.storage: graph.inputs[position]
        for output, position in overwrite.items()
        if graph.outputs[output].size
    }
    groups = recompute_cheap_values(graph, fuse(graph, replaces))
    uses = _Uses(groups)
    results = {view.node.storage for view in graph.outputs}
    shared = {new: old for new, old in replaces.items() if uses.can_overwrite(old, new)}
    for new, old in replaces.items():
        if new not in shared:  # It is computed aside, and copied once nothing can fail.
            source = View.dense(new, (new.size,)).access()
            commit = Node(Kind.MAP, "copy", new.dtype, new.size, new.size, (source,), home=old)
            groups.append(Group.of(commit))
            results.add(commit)
    stored = results | uses.readers.keys()

    steps: list[tuple[Group, Launch | None]] = []
    for index, group in enumerate(groups):
        if _is_plain_copy(group) and index < uses.count:
            copy, source = group.head, group.head.operands[0].node.storage
            is_spent = source not in results and uses.readers[source][-1] == index
            if is_spent and copy not in results and source.kind not in _NOT_OWNED:
                shared[copy] = shared.get(source, source)
            if shared.get(copy) is shared.get(source, source):
                continue
        in_place = any(
            shared.get(node) is access.node
            for node in group.nodes
            if node in shared
            for other in group.nodes
            for access in other.operands
        )
        steps += [(group, launch) for launch in _lower(group, stored, in_place, target, options)]
    return Steps(steps, shared)


_NOT_OWNED = (Kind.INPUT, Kind.CONSTANT, Kind.IOTA)


def _is_plain_copy(group: Group) -> bool:
    head = group.head
    is_copy = head.kind is Kind.MAP and head.op == "copy"
    return is_copy and len(group.nodes) == 1 and head.operands[0].is_identity


def _lower(
    group: Group, stored: set[Node], in_place: bool, target: Target, options: Options
) -> Iterator[Launch | None]:
    if group.is_loop:
        yield from lower_loops(group, stored, in_place, target, options)
    elif group.head.kind is Kind.CONTRACTION:
        yield from lower_product(group, stored, target, options)
    else:
        yield lower_random(group, target, options) if group.head.kind is Kind.RANDOM else None


class _Uses:
    """For each storage, the positions of the groups that read it, and of its first writer."""

    def __init__(self, groups: list[Group]) -> None:
        self._groups, self.count = groups, len(groups)
        self.readers: defaultdict[Node, list[int]] = defaultdict(list)
        self._first_write: dict[Node, int] = {}
        self._last_failing = -1
        for index, group in enumerate(groups):
            inside = set(group.nodes)
            for node in group.nodes:
                for written in node.after if node.kind is Kind.HOST else [node]:
                    self._first_write.setdefault(written.storage, index)
                for source in node.sources():
                    if source not in inside:
                        self.readers[source.storage].append(index)
            if group.can_fail:
                self._last_failing = index

    def can_overwrite(self, old: Node, new: Node) -> bool:
        """Whether `new` can be computed straight into the memory of the input `old`."""
        index = self._first_write[new]
        last_read = self.readers[old][-1] if old in self.readers else -1
        if index <= self._last_failing or last_read > index:
            return False
        if last_read < index:
            return True
        group = self._groups[index]
        return (
            group.is_loop
            and not group.width
            and new.kind is Kind.MAP
            and all(
                access.is_identity and access.node.size == group.trips
                for node in group.nodes
                for access in node.operands
                if access.node is old
            )
            and not any(n.kind is Kind.TAKE and n.operands[0].node is old for n in group.nodes)
        )
