"""Turns a graph into kernel calls and host ops, and decides which results overwrite their input."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from twinstep.compiler.fusion import Group, fuse, streams
from twinstep.compiler.generated import Contractions, lower_random
from twinstep.compiler.graph import GIVEN, Graph, Kind, Node, View
from twinstep.compiler.launch import Launch
from twinstep.compiler.loops.lower import lower_loops
from twinstep.compiler.native.target import Target
from twinstep.compiler.options import Options
from twinstep.compiler.recompute import recompute_cheap_values


class Step(NamedTuple):
    """One of the kernel calls of a group or, without a `launch`, its op that runs in Python."""

    group: Group
    launch: Launch | None


def lower_graph(
    graph: Graph, overwrite: Mapping[int, int], target: Target, options: Options
) -> tuple[list[Step], dict[Node, Node]]:
    """The steps of `graph`, which leave each output of `overwrite` in the memory of its input.

    Also returns, for each storage that takes over the memory of an earlier one, that one.
    """
    replaces = {
        graph.outputs[output].node.storage: graph.inputs[position]
        for output, position in overwrite.items()
        if graph.outputs[output].size
    }
    groups = recompute_cheap_values(graph, fuse(graph, replaces))
    uses = _Uses(groups)
    results = {view.node.storage for view in graph.outputs}
    stored = results | uses.readers.keys()
    shared = {new: old for new, old in replaces.items() if uses.can_overwrite(old, new)}
    contractions = Contractions(groups, target, options)
    on_one_core: set[Node] = set()

    def lower(group: Group, stored: set[Node], in_place: bool) -> list[Step]:
        calls: Iterable[Launch | None] = [None]
        if group.is_loop:
            calls = (not in_place and contractions.transposing_copy(group)) or lower_loops(
                group, stored, in_place, target, options, on_one_core
            )
        elif group.head.kind is Kind.CONTRACTION:
            calls = contractions.lower(group, stored)
        elif group.head.kind is Kind.RANDOM:
            calls = [lower_random(group, target, options)]
        steps = [Step(group, call) for call in calls]
        if not any(call and 0 < call.chunk < call.items for _, call in steps):
            on_one_core.update(group.nodes)
        return steps

    steps = []
    for index, group in enumerate(groups):
        if source := _copied(group):
            is_spent = source not in results and uses.readers[source][-1] == index
            if is_spent and group.head not in results and source.kind not in GIVEN:
                shared[group.head] = shared.get(source, source)
            if shared.get(group.head) is shared.get(source, source):
                continue
        overwritten = {shared.get(node) for node in group.nodes}
        in_place = any(a.node in overwritten for node in group.nodes for a in node.operands)
        steps += lower(group, stored, in_place)
    for new, old in replaces.items():
        if new not in shared:  # It was computed aside, and is copied now that nothing can fail.
            whole = View.dense(new, (new.size,)).access()
            commit = Node(Kind.MAP, "copy", new.dtype, new.size, new.size, (whole,), home=old)
            steps += lower(Group.of(commit), {commit}, False)
    return steps, shared


def _copied(group: Group) -> Node | None:
    """The storage that the group does nothing but copy, if there is one."""
    head = group.head
    is_copy = head.kind is Kind.MAP and head.op == "copy" and group.nodes == [head]
    return head.operands[0].node.storage if is_copy and head.operands[0].is_identity else None


class _Uses:
    """For each storage, the positions of the groups that read it, and of its first writer."""

    def __init__(self, groups: list[Group]) -> None:
        self._groups = groups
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
        is_one_pass = group.is_loop and not group.width and new.kind is Kind.MAP
        users = (node for node in group.nodes if old in node.sources())
        return is_one_pass and all(streams(old, user) for user in users)
