"""Lowers a loop kernel to LLVM IR with explicit vectors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from twinstep.compiler.loops import arithmetic
from twinstep.compiler.loops.arithmetic import from_storage, storage_element, to_storage
from twinstep.compiler.loops.ir import Fold, LoopKernel, Place, Size, Stage, Statement, Word
from twinstep.compiler.native.function import (
    WRITE_AHEAD_BYTES,
    Function,
    Value,
    as_value,
    constant,
    constant_vector,
    vector,
)
from twinstep.compiler.native.parts import even_part
from twinstep.compiler.native.target import Target

_ZERO = as_value(0)
_ROWS_AHEAD = 12
_ROW_START_BYTES = 192  # The processor fetches the rest of a row by itself.


def kernel_text(kernel: LoopKernel, target: Target) -> str:
    """The LLVM module of `kernel`."""
    f = Function(converts_float16=target.converts_float16)
    _, first, last = f.parameters
    scratch = f.alloca("i8", kernel.scratch_bytes) if kernel.scratch_bytes else None
    with f.loop(first, last) as items:
        tile = _Tile(f, kernel, items.index, scratch)
        with tile.slabs():
            for stage in kernel.stages:
                _StageEmitter(tile, stage).emit()
    return f.text()


def emit_value(
    f: Function, body: Sequence[Statement], statement: Statement, values: list[Value], lanes: int
) -> Value:
    """A literal, or an elementwise op on the `values` of earlier statements of `body`."""
    if statement.op == "literal":
        assert isinstance(statement.detail, int)
        element = arithmetic.register_element(statement.dtype)
        return constant(vector(element, lanes), statement.detail)
    source, args = body[statement.args[-1]].dtype, [values[arg] for arg in statement.args]
    return arithmetic.compute(f, statement.op, source, statement.dtype, args)


class _Tile:
    """The work item being run: its block's number, start and length along each axis."""

    def __init__(self, f: Function, kernel: LoopKernel, item: Value, scratch: Value | None) -> None:
        self.f, self.kernel, self.scratch = f, kernel, scratch
        self.numbers: list[Value] = []
        self.starts: list[Value] = []
        self.lengths: list[Value] = []
        self.slab_starts: dict[int, Value] = {}
        for axis in reversed(kernel.axes):
            count, extent, number = self.read(axis.blocks), self.read(axis.extent), item
            if axis is not kernel.axes[0]:
                item = f.binary("udiv", number, count)
                number = f.sub(number, f.mul(item, count))
            start, length = even_part(f, number, count, extent, axis.grain)
            self.numbers.insert(0, number)
            self.starts.insert(0, start)
            self.lengths.insert(0, length)

    @contextmanager
    def slabs(self) -> Iterator[None]:
        """Repeat the body for each slab, if the kernel has any. `lengths` are then the slab's."""
        if self.kernel.slabs is None:
            yield
            return
        f, (axis, word, least) = self.f, self.kernel.slabs
        start, whole, length = self.starts[axis], self.lengths[axis], self.read(word)
        with f.loop(0, f.sub(whole, least - 1), length) as slab:
            left = f.sub(whole, slab.index)
            self.lengths[axis] = f.select(f.compare("<", left, f.add(length, least)), left, length)
            self.starts[axis], self.slab_starts[axis] = f.add(start, slab.index), slab.index
            yield

    def read(self, size: Size | Fold, type_: str = "i64") -> Value:
        """The value of a size. Words are loaded where needed, which spares registers."""
        if isinstance(size, Word):
            return self.f.load(type_, self.f.offset(self.f.parameters[0], "i64", size.position))
        assert isinstance(size, int)
        return as_value(size)

    def advance(self, offset: Value, index: Value, step: Size | Fold) -> Value:
        """`offset + index * step`."""
        if step == 0:
            return offset
        move = index if step == 1 else self.f.mul(index, self.read(step))
        return move if offset is _ZERO else self.f.add(offset, move)

    def origin(self, layout: int) -> Value:
        """The offset of the first element of the tile, or of its slab."""
        offset, (steps, tile_steps, in_scratch) = _ZERO, self.kernel.layouts[layout]
        if not in_scratch:
            for index, step in zip(self.starts + self.numbers, steps + tile_steps, strict=False):
                offset = self.advance(offset, index, step)
        return offset

    def is_scratch(self, place: Place | None) -> bool:
        """Whether a place is in the tile's scratch."""
        return place is not None and self.kernel.layouts[place.layout].in_scratch


class _Lanes(NamedTuple):
    """Where a vector's elements are: side by side from one address, or each at its own."""

    addresses: list[Value]
    lanes: int


class _StageEmitter:
    """Emits one stage's loop nest."""

    def __init__(self, tile: _Tile, stage: Stage) -> None:
        self._tile, self._stage, self._f = tile, stage, tile.f
        self._inner = stage.loops[-1] if stage.loops else None
        self._indices: dict[int, Value] = {}
        self._starts: dict[int, Value] = {}  # Per statement, its place at the inner loop's start.
        self._uniform: dict[int, Value] = {}  # Loads that the inner loop does not move, as scalars.
        self._spares: dict[int, Value] = {}
        self._hoisted: dict[int, Value] = {}
        self._fresh: Value | None = None  # The lanes that the step before did not cover.
        # The value and address of each store that waits for the next step's loads.
        self._late: dict[int, list[Value]] = {}

    def emit(self) -> None:
        """Emit the stage."""
        body = self._stage.body
        for number, statement in enumerate(body):
            if statement.op == "scalar":
                bits = self._tile.read(statement.detail, storage_element(statement.dtype))
                self._hoist(number, bits)
        places = [place for each in body for place in (each.place, _spare(each)) if place]
        layouts = sorted({place.layout for place in places})
        self._nest(0, {layout: self._tile.origin(layout) for layout in layouts})

    def _hoist(self, number: int, stored: Value) -> None:
        self._uniform[number] = stored
        spread = self._f.splat(stored, self._stage.lanes)
        self._hoisted[number] = from_storage(self._f, spread, self._stage.body[number].dtype)

    def _step(self, statement: Statement, axis: int | None) -> Size:
        assert statement.place
        return 0 if axis is None else self._tile.kernel.layouts[statement.place.layout].steps[axis]

    def _nest(self, depth: int, offsets: dict[int, Value]) -> None:
        tile, loops = self._tile, self._stage.loops
        if depth >= len(loops) - 1:
            self._inner_loop(offsets)
            return
        axis = loops[depth]
        with self._f.loop(0, tile.lengths[axis]) as loop:
            self._indices[axis] = loop.index
            moved = {
                layout: tile.advance(offset, loop.index, tile.kernel.layouts[layout].steps[axis])
                for layout, offset in offsets.items()
            }
            self._nest(depth + 1, moved)

    def _start(self, statement: Statement, place: Place, offset: Value) -> Value:
        f, tile = self._f, self._tile
        if statement.op == "index":
            return f.add(tile.read(place.base), offset)
        if tile.is_scratch(place):
            assert tile.scratch
            base = f.offset(tile.scratch, "i8", tile.read(place.base))
        else:
            base = tile.read(place.base, "ptr")
        return f.offset(base, storage_element(statement.dtype), offset)

    def _inner_loop(self, offsets: dict[int, Value]) -> None:
        f, stage, lanes = self._f, self._stage, self._stage.lanes
        carried: dict[int, Value] = {}
        for number, statement in enumerate(stage.body):
            if statement.place is None:
                continue
            start = self._start(statement, statement.place, offsets[statement.place.layout])
            element, fold = storage_element(statement.dtype), statement.detail
            index = _index_argument(statement)
            if index in self._uniform:
                self._fetch_later_row(statement, start, index)
                start = f.offset(start, element, self._jump(statement, self._uniform[index]))
            self._starts[number] = start
            if spare := _spare(statement):
                self._spares[number] = self._start(statement, spare, offsets[spare.layout])
            stays = self._step(statement, self._inner) == 0
            if statement.op == "load" and stays and (index is None or index in self._uniform):
                self._hoist(number, f.load(element, start))
            elif isinstance(fold, Fold) and self._inner in fold.axes:
                held = "double" if fold.is_long else arithmetic.register_element(statement.dtype)
                neutral = arithmetic.identity(fold.op, statement.dtype)
                carried[number] = constant(vector(held, lanes), neutral)
            elif statement.op == "scan" and statement.detail == self._inner:
                carried[number] = constant("double" if element == "float" else element, -0.0)

        self._late = self._late_stores()
        length = as_value(1) if self._inner is None else self._tile.lengths[self._inner]
        last = f.sub(length, lanes)
        late = [value for pair in self._late.values() for value in pair]
        with f.loop(0, length, lanes, [*carried.values(), *late]) as loop:
            position = loop.index
            if stage.ragged:
                position = f.intrinsic("smin", loop.index, last)
                repeated = f.splat(f.convert("trunc", f.sub(loop.index, position), "i32"), lanes)
                self._fresh = f.compare(">=", constant_vector("i32", range(lanes)), repeated)
            running = dict(zip(carried, loop.carried, strict=False))
            self._body(loop.index, position, running)
            self._store_late(loop.carried[len(carried) :])
            late = [value for pair in self._late.values() for value in pair]
            loop.carried = [*running.values(), *late]
        self._store_late(loop.carried[len(carried) :])
        for number, total in zip(carried, loop.carried, strict=False):
            if stage.body[number].op == "fold":
                self._finish_fold(number, total)

    def _fetch_later_row(self, statement: Statement, table: Value, index: int) -> None:
        """Ask for the row that an index some steps on picks, which no processor can guess."""
        f, tile, source = self._f, self._tile, self._stage.body[index]
        if len(self._stage.loops) < 2 or not source.place or source.args:
            return
        axis = self._stage.loops[-2]
        left = f.sub(f.sub(tile.lengths[axis], self._indices[axis]), 1)
        ahead = tile.advance(
            _ZERO, f.intrinsic("smin", left, _ROWS_AHEAD), self._step(source, axis)
        )
        later = f.load("i64", f.offset(self._starts[index], "i64", ahead))
        row = f.offset(table, storage_element(statement.dtype), self._jump(statement, later))
        f.prefetch(row, _ROW_START_BYTES, writes=statement.op != "load")

    def _late_stores(self) -> dict[int, list[Value]]:
        """Let updates follow the next step's loads, so that repeated lanes get the same values.

        Blending those lanes instead stalls, on a load that straddles the store before it. The first
        step has nothing to store yet, and stores it on the stack.
        """
        stage = self._stage
        updates = {at: one for at, one in enumerate(stage.body) if one.op in ("update", "increase")}
        if not stage.ragged or not all(map(self._is_adjacent, updates.values())):
            return {}
        return {
            number: [
                Value(vector(arithmetic.register_element(update.dtype), stage.lanes), "poison"),
                self._f.alloca(storage_element(update.dtype), stage.lanes),
            ]
            for number, update in updates.items()
        }

    def _is_adjacent(self, statement: Statement) -> bool:
        is_one_row = _index_argument(statement) in (None, *self._uniform)
        return is_one_row and self._step(statement, self._inner) == 1

    def _store_late(self, pairs: list[Value]) -> None:
        for number, value, address in zip(self._late, pairs[::2], pairs[1::2], strict=True):
            self._store(self._stage.body[number], _Lanes([address], value.lanes), value)

    def _body(self, count: Value, position: Value, running: dict[int, Value]) -> None:
        """One step, after `count` elements; `position` is less if the step is moved back."""
        f, body, lanes = self._f, self._stage.body, self._stage.lanes
        values: list[Value] = []
        for number, statement in enumerate(body):
            if number in self._hoisted:
                value = self._hoisted[number]
            elif statement.place is None:
                value = emit_value(f, body, statement, values, lanes)
            elif statement.op == "index":
                step = self._step(statement, self._inner)
                first = self._tile.advance(self._starts[number], position, step)
                ramp = f.mul(constant_vector("i64", range(lanes)), self._spread(step))
                value = f.add(f.splat(first, lanes), ramp)
            elif statement.op == "load":
                value = self._load(statement, self._locate(number, position, values))
            elif statement.op == "fold" and number in running:
                value = self._fold(statement, running[number], values[statement.args[0]])
                running[number] = value
            elif number in self._spares and isinstance(fold := statement.detail, Fold):
                address = f.offset(self._spares[number], storage_element(statement.dtype), count)
                spare, value = _Lanes([address], lanes), values[statement.args[0]]
                value = self._fold_in(statement, fold, self._load(statement, spare), value)
                self._store(statement, spare, value)
                self._store(statement, self._locate(number, position, values), value)
            elif number in self._late:
                value, where = values[statement.args[0]], self._locate(number, position, values)
                if statement.op == "increase":
                    value = _combine(f, "add", statement, value, self._load(statement, where))
                self._late[number] = [value, *where.addresses]
            else:
                value = values[statement.args[0]]
                if number in running:
                    running[number], value = _add_to_total(f, running[number], value)
                self._write(statement, self._locate(number, position, values), value)
            values.append(value)

    def _spread(self, step: Size) -> Value:
        lanes = self._stage.lanes
        if isinstance(step, int):
            return constant(vector("i64", lanes), step)
        return self._f.splat(self._tile.read(step), lanes)

    def _jump(self, statement: Statement, index: Value) -> Value:
        return self._tile.advance(_ZERO, index, statement.detail)

    def _locate(self, number: int, position: Value, values: list[Value]) -> _Lanes:
        f, tile, statement = self._f, self._tile, self._stage.body[number]
        element, lanes = storage_element(statement.dtype), self._stage.lanes
        step, index = self._step(statement, self._inner), _index_argument(statement)
        addresses = [f.offset(self._starts[number], element, tile.advance(_ZERO, position, step))]
        scattered = index is not None and index not in self._uniform
        if step != 1 or scattered:
            # Lane by lane: on many processors that beats the gather instruction.
            stride = tile.read(step)
            for _ in range(lanes - 1):
                addresses.append(f.offset(addresses[-1], element, stride))
        if scattered and index is not None:
            jumps = [self._jump(statement, f.extract(values[index], n)) for n in range(lanes)]
            addresses = [f.offset(a, element, n) for a, n in zip(addresses, jumps, strict=True)]
        return _Lanes(addresses, lanes)

    def _load(self, statement: Statement, where: _Lanes, volatile: bool = False) -> Value:
        f, element = self._f, storage_element(statement.dtype)
        value = Value(vector(element, where.lanes), "poison")
        if len(where.addresses) == 1:
            load = "load volatile" if volatile else "load"
            value = f.emit(value.type, f"{load} {value.type}, {where.addresses[0]}, align 1")
        else:
            for lane, address in enumerate(where.addresses):
                value = f.insert(value, f.load(element, address), lane)
        return from_storage(f, value, statement.dtype)

    def _store(self, statement: Statement, where: _Lanes, value: Value) -> None:
        f, value = self._f, to_storage(self._f, value, statement.dtype)
        if len(where.addresses) == 1:
            if where.lanes > 1 and not self._tile.is_scratch(statement.place):
                ahead = f.offset(where.addresses[0], "i8", WRITE_AHEAD_BYTES)
                f.prefetch(ahead, where.lanes * statement.dtype.itemsize, writes=True)
            f.store(value, where.addresses[0])
        else:
            for lane, address in enumerate(where.addresses):
                f.store(f.extract(value, lane), address)

    def _write(self, statement: Statement, where: _Lanes, value: Value) -> None:
        f, op, detail = self._f, statement.op, statement.detail
        if op == "scan" and detail != self._inner:
            assert isinstance(detail, int)
            is_first = self._is_first([detail])
            back = f.select(is_first, 0, f.sub(0, self._tile.read(self._step(statement, detail))))
            element = storage_element(statement.dtype)
            before = where._replace(addresses=[f.offset(a, element, back) for a in where.addresses])
            value = f.select(is_first, value, f.add(self._load(statement, before), value))
        elif op in ("fold", "increase") or (op == "update" and self._fresh):
            # Volatile, or LLVM makes the blend a masked store, which is slow on many processors.
            old = self._load(statement, where, volatile=bool(self._fresh))
            if isinstance(detail, Fold):
                value = self._fold_in(statement, detail, old, value)
            elif op == "increase":
                value = _combine(f, "add", statement, value, old)
            if self._fresh:
                value = f.select(self._fresh, value, old)
        self._store(statement, where, value)

    def _is_first(self, axes: Sequence[int]) -> Value:
        moved = _ZERO
        for axis in axes:
            for indices in self._indices, self._tile.slab_starts:
                if axis in indices:
                    moved = self._tile.advance(moved, indices[axis], 1)
        return self._f.compare("==", moved, 0)

    def _fold_in(self, statement: Statement, fold: Fold, old: Value, value: Value) -> Value:
        """`value` combined with what memory holds, which is nothing on the first pass."""
        combined = _combine(self._f, fold.op, statement, value, old)
        return self._f.select(self._is_first(fold.axes), value, combined)

    def _fold(self, statement: Statement, total: Value, value: Value) -> Value:
        f, fold = self._f, statement.detail
        assert isinstance(fold, Fold)
        if self._fresh:
            value = f.select(self._fresh, value, arithmetic.identity(fold.op, statement.dtype))
        if fold.is_long:
            value = f.convert("fpext", value, "double")
        return _combine(f, fold.op, statement, value, total)

    def _finish_fold(self, number: int, total: Value) -> None:
        f, statement = self._f, self._stage.body[number]
        fold = statement.detail
        assert isinstance(fold, Fold)
        while total.lanes > 1:
            half = total.lanes // 2
            low, high = (
                f.shuffle(total, total, range(n, n + half)) if half > 1 else f.extract(total, n)
                for n in (0, half)
            )
            total = _combine(f, fold.op, statement, low, high)
        if fold.is_long:
            total = f.convert("fptrunc", total, "float")
        where = _Lanes([self._starts[number]], 1)
        if any(axis != self._inner or axis in self._tile.slab_starts for axis in fold.axes):
            total = self._fold_in(statement, fold, self._load(statement, where), total)
        self._store(statement, where, total)


def _combine(f: Function, op: str, statement: Statement, a: Value, b: Value) -> Value:
    return arithmetic.compute(f, op, statement.dtype, statement.dtype, (a, b))


def _add_to_total(f: Function, total: Value, value: Value) -> tuple[Value, Value]:
    """A running total after one more value, and the same rounded to that value's type."""
    if total.type == value.type:
        return (total := f.add(total, value)), total
    total = f.add(total, f.convert("fpext", value, "double"))
    return total, f.convert("fptrunc", total, "float")


def _spare(statement: Statement) -> Place | None:
    return statement.detail.spare if isinstance(statement.detail, Fold) else None


def _index_argument(statement: Statement) -> int | None:
    """The statement whose value moves this one's place, if there is one."""
    plain = 0 if statement.op == "load" else 1
    return statement.args[plain] if len(statement.args) > plain else None
