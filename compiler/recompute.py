"""Recomputes cheap values in the kernels that use them, where that moves fewer bytes.

Batch norm's `x - mean` is the typical case: each kernel reads `x` in its place, and it is never
stored. No operation is reordered or contracted, so every copy of a value has the same bits.
"""

import dataclasses
from collections import defaultdict

from twinstep.compiler.fusion import MOST_NODES, Group, node_cuts, streams, suits_epilogue
from twinstep.compiler.graph import Graph, Kind, Node
from twinstep.compiler.strides import can_nest

_CHEAP = frozenset({
    "add", "subtract", "multiply", "neg", "abs", "maximum", "minimum", "where", "cast", "equal",
    "not_equal", "less_than", "less_equal", "bitwise_and", "bitwise_or", "bitwise_not",
})  # fmt: skip
_MOST_RECOMPUTED = 10
_WRITE_COST = 2  # A write first reads the cache line.


def recompute_cheap_values(graph: Graph, groups: list[Group]) -> list[Group]:
    """`groups`, changed in place, without those that are left with nothing to do."""
    recomputer = _Recomputer(graph, groups)
    for node in graph.nodes:
        recomputer.consider(node)
    return recomputer.without_unused(groups)


def _is_cheap(node: Node) -> bool:
    return node.kind is Kind.MAP and node.op in _CHEAP and not node.dtype.is_half


class _Recomputer:
    def __init__(self, graph: Graph, groups: list[Group]) -> None:
        self._group_of = {node: group for group in groups for node in group.nodes}
        self._results = {view.node for view in graph.outputs}
        # For each node, the other groups that read it from memory, and their nodes that do.
        self._readers: defaultdict[Node, dict[Group, list[Node]]] = defaultdict(dict)
        self._copies: dict[tuple[Group, Node], Node] = {}
        for node, group in self._group_of.items():
            self._note_reads(node, group)

    def _note_reads(self, user: Node, group: Group) -> None:
        for source in user.sources():
            if self._group_of.get(source) is not group:
                self._readers[source].setdefault(group, []).append(user)

    def _is_stored(self, node: Node) -> bool:
        return node not in self._group_of or node in self._results or bool(self._readers.get(node))

    def consider(self, node: Node) -> None:
        """Stop storing `node`, if every reader can recompute it and less memory then moves."""
        readers = self._readers.get(node)
        if not readers or not _is_cheap(node) or node in self._results or node.size == 1:
            return
        recipe, leaves = self._recipe(node)
        if len(recipe) > _MOST_RECOMPUTED:
            return
        added = sum(_WRITE_COST * leaf.nbytes for leaf in leaves if not self._is_stored(leaf))
        for group, users in readers.items():
            if not self._can_hold(group, users, node, recipe):
                return
            added += sum(leaf.nbytes for leaf in leaves if group not in self._readers[leaf])
        if added >= (_WRITE_COST + len(readers)) * node.nbytes:
            return
        for group, users in self._readers.pop(node).items():
            for step in recipe:
                self._copy_into(group, step)
            for user in users:
                self._redirect(group, user)

    def _recipe(self, node: Node) -> tuple[list[Node], set[Node]]:
        """The nodes to run again, in order, and the values as large as `node` that they read."""
        recipe, leaves = [node], set()
        for step in recipe:
            for access in step.operands:
                source = access.node
                if source in recipe or source.size < node.size:
                    continue
                if access.is_identity and _is_cheap(source) and not self._is_stored(source):
                    recipe.append(source)
                else:
                    leaves.add(source)
            if len(recipe) > _MOST_RECOMPUTED:
                break
        return sorted(recipe, key=lambda step: step.position), leaves

    @staticmethod
    def _can_hold(group: Group, users: list[Node], node: Node, recipe: list[Node]) -> bool:
        if group.trips != node.size or len(group.nodes) >= MOST_NODES:
            return False
        if group.head.kind is Kind.SCAN or not all(streams(node, user) for user in users):
            return False
        cuts = group.cuts.union(*map(node_cuts, recipe))
        if group.is_loop:
            return can_nest(cuts)
        return cuts == group.cuts and all(map(suits_epilogue, recipe))

    def _copy_into(self, group: Group, node: Node) -> None:
        if (group, node) not in self._copies:
            copy = self._copies[group, node] = dataclasses.replace(node)
            self._group_of[copy] = group
            self._redirect(group, copy)
            self._note_reads(copy, group)
            group.nodes.append(copy)
            group.cuts |= node_cuts(copy)

    def _redirect(self, group: Group, user: Node) -> None:
        user.operands = tuple(
            access._replace(node=self._copies.get((group, access.node), access.node))
            if access.is_identity
            else access
            for access in user.operands
        )

    def without_unused(self, groups: list[Group]) -> list[Group]:
        """The groups without the cheap nodes that nothing reads any longer."""
        used = set(self._results)
        for group in reversed(groups):
            kept = []
            for node in sorted(group.nodes, key=lambda node: -node.position):
                if node in used or not _is_cheap(node):
                    kept.append(node)
                    used.update(node.sources())
            group.nodes = kept[::-1]
        return [group for group in groups if group.nodes]
