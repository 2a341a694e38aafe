"""Calls of the kernels that have generators of their own: contractions and random bits."""

import functools
import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from twinstep.compiler.contraction import interface
from twinstep.compiler.contraction.addressing import permuted
from twinstep.compiler.contraction.interface import Epilogue, Operand
from twinstep.compiler.contraction.lower import lower_contraction
from twinstep.compiler.contraction.planner import Panels, Planner
from twinstep.compiler.fusion import Group
from twinstep.compiler.graph import Access, Kind, Node, View
from twinstep.compiler.launch import Argument, Launch, Pointer, describe
from twinstep.compiler.loops.arithmetic import from_storage, storage_element, to_storage
from twinstep.compiler.loops.emit import emit_value
from twinstep.compiler.loops.ir import Statement
from twinstep.compiler.loops.lower import literal
from twinstep.compiler.loops.tiling import HEAVY, cost, in_register_order
from twinstep.compiler.maths import philox
from twinstep.compiler.native.driver import Note
from twinstep.compiler.native.function import Function, Value
from twinstep.compiler.native.loader import Kernel, load
from twinstep.compiler.native.parts import MOST_CHUNKS
from twinstep.compiler.native.target import Target
from twinstep.compiler.options import Options
from twinstep.compiler.strides import Shape, nest_shape, strides_for
from twinstep.framework.dtypes import uint8

_RANDOM_WORD_WORK = 40
_LEAST_USES = 3
_COPIES = (Kind.MAP, "copy"), (Kind.WRITE, "write")


class _EpilogueCode(NamedTuple):
    """Statements of the loop IR. Its loads take the product and then the reads, in turn."""

    body: tuple[Statement, ...]

    def emit(self, f: Function, product: Value, reads: Iterator[Value]) -> Iterator[Value]:
        """The values to write."""
        loaded = itertools.chain([product], reads)
        values: list[Value] = []
        for statement in self.body:
            if statement.op == "load":
                values.append(from_storage(f, next(loaded), statement.dtype))
            elif statement.op == "store":
                values.append(values[statement.args[0]])
                yield to_storage(f, values[-1], statement.dtype)
            else:
                values.append(emit_value(f, self.body, statement, values, product.lanes))


def _operand(view: View) -> Operand:
    element = storage_element(view.dtype)
    return Operand(view.node.storage, view.offset, view.shape, view.strides, element)


def _operand_over(access: Access, shape: Shape) -> Operand:
    strides = strides_for(access.dims, shape)
    assert strides is not None
    return _operand(View(access.node, shape, strides, access.offset))


def _epilogue(group: Group, stored: Container[Node], shape: Shape) -> Epilogue:
    """The group's elementwise nodes, for the generator to run on each finished tile."""
    body = [Statement("load", group.head.dtype)]
    numbers: dict[Node | Access, int] = {group.head: 0}
    reads, writes = [], []

    def read(user: Node, access: Access) -> int:
        source = access.node
        if source in numbers:
            return numbers[source]
        if source.is_scalar_constant and (number := literal(source, user)) is not None:
            body.append(Statement("literal", source.dtype, detail=number))
            return len(body) - 1
        if access not in numbers:
            numbers[access] = len(body)
            body.append(Statement("load", source.dtype))
            reads.append(_operand_over(access, shape))
        return numbers[access]

    for node in in_register_order(group.nodes):
        args = tuple(read(node, access) for access in node.operands)
        if node.target:
            writes.append(_operand_over(node.target, shape))
            body.append(Statement("store", node.dtype, args))
            continue
        if node is not group.head:
            numbers[node] = len(body)
            body.append(Statement(node.op, node.dtype, args))
        if node in stored:
            writes.append(_operand(View.dense(node, shape)))
            body.append(Statement("store", node.dtype, (numbers[node],)))
    code = None if [each.op for each in body] == ["load", "store"] else _EpilogueCode(tuple(body))
    work = sum(cost(node) for node in group.nodes if node is not group.head) + 2 * len(reads)
    is_slow = any(cost(node) >= HEAVY for node in group.nodes)
    return Epilogue(tuple(reads), tuple(writes), code, code.emit if code else None, work, is_slow)


@functools.lru_cache(maxsize=1024)
def _load(kernel: interface.Kernel, target: Target) -> Kernel:
    return load(kernel.ir(), target)


class Contractions:
    """Lowers the contractions among `groups`, in their order.

    A right operand that several products read, as in an unrolled RNN, is packed only once.
    """

    def __init__(self, groups: Sequence[Group], target: Target, options: Options) -> None:
        self._target, self._stressed = target, options.stressed
        uses = Counter(group.head.views[1] for group in groups if group.head.op == "dot")
        self._panels: dict[View, Panels] = {
            view: {} for view, count in uses.items() if count >= _LEAST_USES
        }
        self._scratches: dict[interface.Scratch, Node] = {}

    def lower(self, group: Group, stored: Container[Node]) -> Iterator[Launch]:
        """The calls of a contraction with its epilogue."""
        head, note, target = group.head, describe(group, stored), self._target
        attrs, shape = head.detail
        inputs, epilogue = list(map(_operand, head.views)), _epilogue(group, stored, shape)
        panels = self._panels.get(head.views[-1])
        calls = lower_contraction(
            head.op, inputs, attrs, shape, epilogue, target, self._stressed, panels
        )
        return self._launches(calls, note)

    def transposing_copy(self, group: Group) -> list[Launch]:
        """The calls of a group that only copies to another layout; none if a loop does as well."""
        node, *others = group.nodes
        if others or (node.kind, node.op) not in _COPIES:
            return []
        shape = nest_shape(group.cuts)
        place = node.target or View.dense(node, shape).access()
        source, result = _operand_over(node.operands[0], shape), _operand_over(place, shape)
        if node.operands[0].node.kind is Kind.IOTA or 1 not in result.strides:
            return []
        order = sorted(range(len(shape)), key=lambda axis: result.strides[axis] == 1)
        planner = Planner(self._target, self._stressed, None)
        planner.try_transposing(permuted(source, order), permuted(result, order))
        return list(self._launches(planner.calls, describe(group, {node})))

    def _launches(self, calls: Sequence[interface.Call], note: Note) -> Iterator[Launch]:
        for call in calls:
            arguments = list(map(self._argument, call.arguments))
            chunk = -(-call.items // MOST_CHUNKS) if call.items > 1 else 0
            own = note._replace(flops=call.flops, bytes=note.bytes if call is calls[-1] else 0)
            yield Launch(_load(call.kernel, self._target), arguments, call.items, chunk, own)

    def _argument(self, word: interface.Word) -> Argument:
        if isinstance(word, interface.Kernel):
            return _load(word, self._target)
        if not isinstance(word, interface.Address):
            return word
        buffer = word.buffer
        if isinstance(buffer, interface.Scratch):
            fresh = Node(Kind.EMPTY, "scratch", uint8, buffer.nbytes)
            buffer = self._scratches.setdefault(buffer, fresh)
        assert isinstance(buffer, Node)
        return Pointer(buffer, word.byte_offset)


def lower_random(group: Group, target: Target, options: Options) -> Launch:
    """The call that fills a node with random bits."""
    node = group.head
    (key,) = node.views
    kernel = _load(interface.Kernel("random_bits", philox.random_bits_text), target)
    arguments: list[Argument] = [Pointer(node), Pointer.into(key.node, key.offset), node.size]
    items = -(-node.size // philox.WORDS_PER_ITEM)
    chunks = min(MOST_CHUNKS, 2 * _RANDOM_WORD_WORK * node.size // options.thread_work)
    chunk = -(-items // chunks) if chunks > 1 else 0
    return Launch(kernel, arguments, items, chunk, describe(group, {node}))
