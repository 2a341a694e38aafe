"""Partitions a graph into kernels and orders them, in time linear in its size.

First each elementwise node joins its earliest consumer, so that nothing is computed, and kept,
before it is needed. Then each group merges into one that produces or reads its operands. Groups
carry a rank that is higher than that of all they depend on, so no merge needs a path search.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from twinstep.compiler.graph import CHECKS, GIVEN, Access, Graph, Kind, Node, Span
from twinstep.compiler.strides import can_nest, cuts_of

MOST_NODES = 128  # Larger kernels spill registers and compile slowly.
LONGEST_ROW = 1 << 16  # Longer rows leave the cache between passes.
LONGEST_LONE_ROW = 1 << 11  # When rows are few, threads must share each longer one.
FEW_ROWS = 4
_SMALL_SHARE = 8

_FREE = GIVEN | {Kind.EMPTY}
_ALONE = frozenset({Kind.JOIN, Kind.RANDOM, Kind.HOST})
_ORDERED = frozenset({Kind.SCAN, Kind.SCATTER})
_STREAMED = frozenset({Kind.MAP, Kind.TAKE, Kind.CONTRACTION})


@dataclass(eq=False, slots=True)
class Group:
    """Nodes that run as one kernel, over a loop of `trips` steps.

    With a `width`, the loop is over rows of that many steps, and nodes with fewer trips are
    computed once per row. `span` is that of the nodes that fold, scan or scatter across rows.
    """

    nodes: list[Node]
    trips: int
    cuts: set[int]
    head: Node
    width: int = 0
    span: Span | None = None
    rank: tuple[int, int] = (0, 0)
    needs: set["Group"] = field(default_factory=set)
    is_needed: bool = False
    can_fail: bool = False
    commits: bool = False

    @staticmethod
    def of(node: Node) -> "Group":
        """The group of one node."""
        group = Group([node], node.trips, node_cuts(node), node, rank=(node.position, 0))
        if folds_rows(node):
            group.width = node.trips // node.size
        else:
            group.span = node.span
        group.can_fail = node.kind is Kind.HOST or node.op in CHECKS
        return group

    @property
    def is_loop(self) -> bool:
        """Whether this is a loop kernel."""
        return self.head.kind not in _ALONE and self.head.kind is not Kind.CONTRACTION


def folds_rows(node: Node) -> bool:
    """Whether `node` reduces rows short enough that later passes find them in the cache."""
    if node.kind is not Kind.REDUCE or node.span is None or node.span.inner != 1:
        return False
    return node.span.extent <= (LONGEST_ROW if node.size >= FEW_ROWS else LONGEST_LONE_ROW)


def accesses(node: Node) -> tuple[Access, ...]:
    """Every strided map in the node's loop."""
    return (*node.operands, node.target) if node.target else node.operands


def node_cuts(node: Node) -> set[int]:
    """The cuts that a loop nest must have to compute `node`."""
    if node.kind is Kind.CONTRACTION:
        return cuts_of(node.detail[1])
    cuts = {1, node.trips}
    for access in accesses(node):
        if len(access.dims) > 1:
            cuts |= cuts_of([extent for extent, _ in access.dims])
    if node.span:
        cuts |= {node.span.inner, node.span.inner * node.span.extent}
    return cuts


def fuse(graph: Graph, replaces: Mapping[Node, Node]) -> list[Group]:
    """The groups of `graph` in running order. `replaces` maps storage to the input it updates."""
    group_of = _pull_producers(graph)
    merger = _Merger(group_of, replaces)
    for group in sorted(set(group_of.values()), key=lambda group: group.rank):
        merger.place(group)
    for group in merger.placed:
        group.nodes.sort(key=lambda node: node.position)
    return [group for group in _schedule(merger.placed) if group.head.kind is not Kind.JOIN]


def _streamed_operands(node: Node) -> tuple[Access, ...]:
    """The operands that `node` reads one element per step, and so can take from a register."""
    return node.operands[1:] if node.kind is Kind.TAKE else node.operands


def _whole_sources(node: Node) -> Iterator[Node]:
    """The sources that must be complete in memory before `node` starts."""
    if node.kind is Kind.TAKE:
        yield node.operands[0].node
    for view in node.views:
        yield view.node
    yield from node.after


def _pull_producers(graph: Graph) -> dict[Node, Group]:
    group_of: dict[Node, Group] = {}
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if node.kind in _FREE:
            continue
        own = group_of[node] = Group.of(node)
        if node.kind in (Kind.MAP, Kind.TAKE) and users[node]:
            group = min((group_of[user] for user in users[node]), key=lambda group: group.rank)
            inside = [user for user in users[node] if group_of[user] is group]
            is_shared = group.head.kind is Kind.REDUCE and len(inside) < len(users[node])
            if (
                not _may_be_epilogue(node, is_shared)
                and group.is_loop
                and group.head.kind is not Kind.SCAN
                and len(group.nodes) < MOST_NODES
                and all(streams(node, user) for user in inside)
                and can_nest(group.cuts | own.cuts)
            ):
                group.nodes.append(node)
                group.cuts |= own.cuts
                group.can_fail |= own.can_fail
                group_of[node] = group
        for source in node.sources():
            users[source].append(node)
    return group_of


def _may_be_epilogue(node: Node, is_shared: bool) -> bool:
    """Whether `node` may do better with its producer: it is stored anyway, or sums products."""
    full = [access.node for access in node.operands if access.is_identity]
    if is_shared:
        return bool(full)
    is_sum = node.op == "add" and len(full) == 2
    return is_sum and any(source.kind is Kind.CONTRACTION for source in full)


def streams(node: Node, user: Node) -> bool:
    """Whether each step of `user` reads only the same step of `node`."""
    reads = (access for access in _streamed_operands(user) if access.node is node)
    return node not in _whole_sources(user) and all(access.is_identity for access in reads)


class _Merger:
    """Takes groups in dependency order, and merges each into an earlier one where it can."""

    def __init__(self, group_of: dict[Node, Group], replaces: Mapping[Node, Node]) -> None:
        self.placed: list[Group] = []
        self._group_of = group_of
        self._replaces = replaces
        self._readers: defaultdict[Node, list[Group]] = defaultdict(list)
        self._failing: list[Group] = []  # The last host op, and the checks since.
        self._small = max((node.trips for node in group_of), default=0) // _SMALL_SHARE

    def place(self, group: Group) -> None:
        """Merge `group` into a placed group, or place it after them all."""
        sources = dict.fromkeys(source for node in group.nodes for source in node.sources())
        group.needs = {self._group_of[node] for node in sources if node in self._group_of}
        group.needs.discard(group)
        siblings = {
            reader
            for node in sources
            if node.size == group.trips > 1
            for reader in self._readers[node][-2:]
        }
        partners = _latest_first(group.needs) + _latest_first(siblings - group.needs)
        self._order_effects(group)
        final = group
        for partner in partners:
            if self._merge(group, partner):
                final = partner
                break
        else:
            self.placed.append(group)
            if group.trips <= self._small and not group.commits:
                # Ranked as early as it can be, it stands between fewer groups that could merge.
                latest = max((needed.rank[0] for needed in group.needs), default=-1)
                group.rank = (latest, len(self.placed))
        for needed in final.needs:
            needed.is_needed = True
        for node in sources:
            self._readers[node].append(final)
        if group.head.kind is Kind.HOST:
            self._failing = [group]
        elif group.can_fail:
            self._failing.append(final)

    def _order_effects(self, group: Group) -> None:
        """Keep host ops in order with checks, and update state after both and after its readers."""
        if group.head.kind is Kind.HOST:
            group.needs.update(self._failing)
        elif group.can_fail:
            group.needs.update(last for last in self._failing[:1] if last.head.kind is Kind.HOST)
        for node in group.nodes:
            old = self._replaces.get(node.storage)
            if old is not None:
                group.commits = True
                group.needs.update(self._readers[old], self._failing)

    def _merge(self, group: Group, into: Group) -> bool:
        others = group.needs - {into}
        moves_up = all(other.rank < into.rank for other in others)
        if (not moves_up and into.is_needed) or not self._fits(group, into):
            return False
        per_row = group.trips != into.trips
        width = into.width or group.width
        cuts = into.cuts | ({cut * width for cut in group.cuts} if per_row else group.cuts)
        if not can_nest(cuts) or (into.head.kind is Kind.CONTRACTION and cuts != into.cuts):
            return False
        if not all(self._can_follow(node, into, width) for node in group.nodes):
            return False
        into.nodes += group.nodes
        into.cuts, into.width, into.span = cuts, width, into.span or group.span
        into.needs |= others
        into.can_fail |= group.can_fail
        into.commits |= group.commits
        if not moves_up:
            into.rank = group.rank
        for node in group.nodes:
            self._group_of[node] = into
        return True

    @staticmethod
    def _fits(group: Group, into: Group) -> bool:
        """Whether the two loops can be one."""
        if not group.is_loop or into.head.kind in _ALONE:
            return False
        if group.head.kind in _ORDERED or into.head.kind in _ORDERED:
            return False
        if len(group.nodes) + len(into.nodes) > MOST_NODES:
            return False
        if into.head.kind is Kind.CONTRACTION:
            return (
                group.trips == into.trips
                and not (group.can_fail or group.commits)
                and all(map(suits_epilogue, group.nodes))
            )
        # State is overwritten only by a kernel of one pass that cannot fail.
        if (group.commits or into.commits) and any(g.can_fail or g.width for g in (group, into)):
            return False
        if group.trips != into.trips:
            return not (group.width or group.span) and group.trips * into.width == into.trips
        widths, spans = {group.width, into.width} - {0}, {group.span, into.span} - {None}
        if len(widths) > 1 or len(spans) > 1:
            return False
        return all(span.inner % width == 0 for span in spans if span for width in widths)

    def _can_follow(self, node: Node, into: Group, width: int) -> bool:
        """Whether all that `node` reads from the group is at hand in the same tile."""
        if any(self._group_of.get(source) is into for source in _whole_sources(node)):
            return False
        for access in _streamed_operands(node):
            source = access.node
            if self._group_of.get(source) is not into:
                continue
            if source.kind not in _STREAMED and not folds_rows(source):
                return False
            per_row = source.size * width == node.trips == into.trips
            if not (access.repeats_rows(width) if per_row else access.is_identity):
                return False
        return True


def _latest_first(groups: set[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: group.rank, reverse=True)


def suits_epilogue(node: Node) -> bool:
    """Whether a contraction can compute `node` on its finished tiles."""
    is_plain = node.kind is Kind.MAP or node.op == "write"
    return is_plain and all(access.node.kind is not Kind.IOTA for access in node.operands)


def _schedule(groups: Iterable[Group]) -> Iterator[Group]:
    """Groups by rank, but those that shrink what is live as early as they can run.

    A parameter is then updated while its gradient is in the cache, and the gradient's memory
    serves the next one.
    """
    waiting = {group: len(group.needs) for group in groups}
    followers: defaultdict[Group, list[Group]] = defaultdict(list)
    for group in waiting:
        for needed in group.needs:
            followers[needed].append(group)

    def entry(group: Group) -> tuple[bool, tuple[int, int], Group]:
        is_early = group.commits or group.trips <= 1 or group.head.kind is Kind.REDUCE
        return not is_early, group.rank, group

    ready = sorted(entry(group) for group, count in waiting.items() if not count)
    while ready:
        group = heapq.heappop(ready)[-1]
        yield group
        for follower in followers[group]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, entry(follower))
