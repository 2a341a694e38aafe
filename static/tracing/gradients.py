"""Puts what a trace recorded on the tape outside, as a few nodes with compiled backward passes.

The recorded calls are cut into segments wherever one reads a tensor that the caller can see, so
that hooks on such a tensor, and gradients with respect to it, are as in eager mode.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from twinstep.framework.backward import walk
from twinstep.framework.builder import Builder
from twinstep.framework.context import Context, context, using
from twinstep.framework.errors import op_error
from twinstep.framework.ops.shape import size_value
from twinstep.framework.registry import OPS
from twinstep.framework.signature import Signature
from twinstep.framework.sizes import Bindings, substitute, symbols_in
from twinstep.framework.tape import Hub, Node, Port, Region
from twinstep.framework.tensor import Tensor, wrap
from twinstep.framework.variable import Var
from twinstep.static.tracing.structure import Routines

Pull = Callable[[Sequence[Any], Collection[Tensor]], list[Tensor | None]]


class _Call(NamedTuple):
    """A recorded call. `parents` count the segment's nodes, and the values its saved ones."""

    signature: Signature | None
    parents: list[int | None]
    inputs: list[int | None]
    outputs: list[int]
    ports: list[int] | None
    hooks: list[Any]  # for each of its nodes


def call_of(node: Node) -> Node:
    """Return the node that holds the call which `node` is an output of."""
    return node.parents[0] if isinstance(node, Port) else node  # type: ignore[return-value]


def recorded_calls(
    visible: Collection[Node], is_end: Callable[[Node], bool]
) -> tuple[list[list[Node]], list[Node]]:
    """Return the outputs of each call behind `visible`, oldest first, and the ends reached."""
    calls: dict[Node, list[Node]] = {}
    ends, seen = [], set()
    stack: list[Node | None] = list(visible)
    while stack:
        if (node := stack.pop()) is None or node in seen:
            continue
        seen.add(node)
        if is_end(node):
            ends.append(node)
        else:
            calls.setdefault(call_of(node), []).append(node)
            stack += call_of(node).parents
    return [calls[call] for call in sorted(calls, key=lambda call: call.order)], ends


def _is_region(outputs: list[Node]) -> bool:
    return isinstance(call_of(outputs[0]), Region)


def cut(
    calls: list[list[Node]], visible: Collection[Node]
) -> list[tuple[list[list[Node]], list[Node]]]:
    """Return the calls of each segment, with its nodes that are used outside it."""
    segments: list[list[list[Node]]] = []
    home: dict[Node | None, int] = {}
    exits = set(visible)
    for outputs in calls:
        parents = call_of(outputs[0]).parents
        reads_visible = any(p in visible and home.get(p) == len(segments) for p in parents)
        if not segments or reads_visible or _is_region(outputs) or _is_region(segments[-1][0]):
            segments.append([])
        exits.update(p for p in parents if p and home.get(p, len(segments)) < len(segments))
        segments[-1].append(outputs)
        home.update(dict.fromkeys(outputs, len(segments)))
    return [
        (part, [node for nodes in part for node in nodes if node in exits]) for part in segments
    ]


def segment_of(calls: list[list[Node]], exits: list[Node], routines: Routines) -> Segment | Adopted:
    """Return what puts one of `cut`'s segments on the tape."""
    return Adopted(exits) if _is_region(calls[0]) else Segment(calls, exits, routines)


class Adopted:
    """A node that finds its own gradients, as a PyLayer's does. It serves for one run only."""

    holds_python = True
    saved: Sequence[Var] = ()  # it saves tensors, which outlive the trace like any others

    def __init__(self, ports: list[Node]) -> None:
        self._ports, self._region = ports, call_of(ports[0])
        self.entries = list(self._region.parents)

    def attach(self, parents: list[Node | None], values: list[Any]) -> list[Node]:
        """Move the node to the tape outside, after its new parents."""
        self._region.parents = parents
        for node in (self._region, *self._ports):
            node.order = Node(None, ()).order
        return self._ports


class Segment:
    """Recorded calls, without the nodes and values of any one run.

    A run supplies a node for each of `entries` and a value for each of `saved`. The last values
    are those of `symbols`, the sizes that depend on data.
    """

    def __init__(self, calls: list[list[Node]], exits: list[Node], routines: Routines) -> None:
        inside = [node for outputs in calls for node in outputs]
        parents = dict.fromkeys(p for outputs in calls for p in call_of(outputs[0]).parents if p)
        made, leaving = set(inside), set(exits)
        self.entries: Sequence[Node | None] = [node for node in parents if node not in made]
        numbers = {node: at for at, node in enumerate([*self.entries, *inside])}
        saved: dict[Var, int] = {}
        self._calls = []
        for outputs in calls:
            call = call_of(outputs[0])
            self._calls.append(
                _Call(
                    call.signature,
                    [None if parent is None else numbers[parent] for parent in call.parents],
                    [var and saved.setdefault(var, len(saved)) for var in call.inputs or ()],
                    [saved.setdefault(var, len(saved)) for var in call.outputs],
                    [node.position for node in outputs] if isinstance(call, Hub) else None,  # type: ignore[attr-defined]
                    [None if node in leaving else node.hooks for node in outputs],
                )
            )
        signatures = [call.signature for call in self._calls if call.signature]
        self.symbols = list(
            symbols_in(
                [type.shape for each in signatures for type in (*each.inputs, *each.outputs)]
            )
        )
        self.saved = [*saved, *(size_value(value=symbol)._data for symbol in self.symbols)]
        self.exits = [numbers[node] for node in exits]
        ops = {signature.op for signature in signatures}
        # Hooks and unregistered ops belong to one call. A registered op's rule runs on each.
        self.holds_python = any(any(call.hooks) for call in self._calls) or any(
            OPS.get(op.name) is not op for op in ops
        )
        self.is_compiled = all(op.builtin for op in ops) and not (self.holds_python or self.symbols)
        self._routines = routines
        self._compiled: dict[object, Pull] = {}
        self._touched: dict[object, frozenset[int]] = {}

    def attach(self, parents: list[Node | None], values: list[Any]) -> Sequence[Node]:
        """Record one run on the tape, and return the node of each exit."""
        run = _Run(None, parents, values)
        run.ports, run.segment, run.freed = {}, self, frozenset()
        return list(map(run.port, range(len(self.exits))))

    def touched(self, exits: tuple[int, ...], needs: tuple[bool, ...]) -> frozenset[int]:
        """Return the calls that a backward pass from `exits` goes through."""
        if (exits, needs) not in self._touched:
            useful, owners = list(needs), [-1] * len(needs)
            for at, call in enumerate(self._calls):
                useful += [any(p is not None and useful[p] for p in call.parents)] * len(call.hooks)
                owners += [at] * len(call.hooks)
            touched, stack = {-1}, [self.exits[at] for at in exits]
            while stack:
                if useful[node := stack.pop()] and owners[node] not in touched:
                    touched.add(owners[node])
                    stack += [p for p in self._calls[owners[node]].parents if p is not None]
            self._touched[exits, needs] = frozenset(touched - {-1})
        return self._touched[exits, needs]

    def __len__(self) -> int:
        return len(self._calls)

    def walk(
        self,
        parents: Sequence[Node | None],
        values: Sequence[Any],
        upstream: dict[int, Tensor],
        needs: Sequence[bool],
    ) -> list[Tensor | None]:
        """Record the calls one by one as eager mode would have, and walk back through them."""
        sizes = map(int, values[len(values) - len(self.symbols) :])
        bindings: Bindings = dict(zip(self.symbols, sizes, strict=True))
        links = [Node(None, (p,)) if need else p for p, need in zip(parents, needs, strict=True)]
        nodes = list(links)
        for call in self._calls:
            node = (Node if call.ports is None else Hub)(
                _bound(call.signature, bindings) if bindings and call.signature else call.signature,
                [None if at is None else nodes[at] for at in call.parents],
                [None if at is None else values[at] for at in call.inputs],
                [values[at] for at in call.outputs],
            )
            outputs = [node]
            if isinstance(node, Hub):
                node.ports = {}
                outputs = list(map(node.port, call.ports or ()))
            for output, hooks in zip(outputs, call.hooks, strict=True):
                output.hooks = hooks
            nodes += outputs
        seeds = [(nodes[self.exits[at]], grad) for at, grad in upstream.items()]
        targets = {link for link, need in zip(links, needs, strict=True) if need and link}
        found = walk(seeds, targets, retain=True, create_graph=context.recording)
        return [found.get(link) if link in targets else None for link in links]

    def compiled(self, upstream: dict[int, Tensor], needs: tuple[bool, ...]) -> Pull:
        """Return the backward pass for these exits and parents, as one native call."""
        key = (*upstream, needs)
        if key not in self._compiled:
            self._compiled[key] = self._compile(upstream, needs)
        return self._compiled[key]

    def _compile(self, upstream: dict[int, Tensor], needs: tuple[bool, ...]) -> Pull:
        builder = Builder()
        with using(mode=builder):
            saved = [builder.add_input(var.type)._data for var in self.saved]
            saved = [
                new if old.constant is None else builder.constant(old.constant)._data
                for old, new in zip(self.saved, saved, strict=True)
            ]
            seeds = {at: builder.add_input(grad._type) for at, grad in upstream.items()}
            found = self.walk([Node(None, ())] * len(needs), saved, seeds, needs)
            grads = [None if grad is None else builder.own(grad)._data for grad in found]
        outputs = list(dict.fromkeys(filter(None, grads)))
        routine, operands = self._routines.find(builder.program, outputs, {})
        constants = [var.constant for var in operands if var.constant is not None]
        sources = [*builder.program.inputs, *(var for var in operands if var.constant is not None)]
        positions = {var: at for at, var in enumerate(sources)}
        picks = [positions[var] for var in operands]
        places = [var and (outputs.index(var), var.type) for var in grads]

        def pull(values: Sequence[Any], upstream: Collection[Tensor]) -> list[Tensor | None]:
            given = [*values, *upstream, *constants]
            arrays = routine.run([given[at] for at in picks])
            return [place and wrap(arrays[place[0]], place[1]) for place in places]

        return pull


def _bound(signature: Signature, bindings: Bindings) -> Signature:
    inputs = [type.like(substitute(type.shape, bindings)) for type in signature.inputs]
    attrs = {name: substitute(value, bindings) for name, value in signature.attrs.items()}
    bound = signature.op.signature(inputs, attrs)
    if signature.op.dynamic:
        bound.outputs = tuple(t.like(substitute(t.shape, bindings)) for t in signature.outputs)
    return bound


class _Run(Region):
    """One run of a segment. `freed` holds the calls that a backward pass has used up."""

    __slots__ = ("freed", "segment")
    segment: Segment
    freed: frozenset[int]

    def pull(
        self, upstream: dict[int, Tensor], needs: Sequence[bool], retain: bool
    ) -> Sequence[Tensor | None]:
        segment, values, needs = self.segment, self.inputs, tuple(needs)
        touched = segment.touched(tuple(upstream), needs)
        if values is None or not touched.isdisjoint(self.freed):
            problem = "its saved values were freed by an earlier backward pass"
            raise op_error(RuntimeError, "to_static", f"{problem}; pass retain_graph=True")
        if context.recording or context.mode is not Context.mode or not segment.is_compiled:
            grads = segment.walk(self.parents, values, upstream, needs)
        else:
            grads = segment.compiled(upstream, needs)(values, upstream.values())
        if not retain:
            self.freed = self.freed | touched if self.freed else touched
            if len(self.freed) == len(segment):
                self.inputs = None
        return grads
