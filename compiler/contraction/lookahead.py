"""Fetch the right operand's next block, a few cache lines before each tile of this one.

With few rows, a product otherwise waits on memory for about as long as it multiplies.
"""

from twinstep.compiler.native.function import LINE_BYTES, Function, Value, constant

# The length, pitch and lines for `aim` that fetch nothing.
NO_LOOKAHEAD = 0, 0, 0
# A block is runs of bytes, a pitch apart. The state is five words, of which two are the cursor.
_RUN, _OFFSET, _LENGTH, _PITCH, _LINES_PER_TILE = range(5)


def new_lookahead(fn: Function) -> Value:
    """Room for the state."""
    return fn.alloca("i64", _LINES_PER_TILE + 1)


def aim(
    fn: Function, state: Value, start: Value, length: Value, pitch: Value, lines: Value
) -> None:
    """Point at a block, of which each tile is to fetch `lines`."""
    for word, value in enumerate((start, constant("i64", 0), length, pitch, lines)):
        fn.store(value, fn.offset(state, "i64", word))


def advance(fn: Function, state: Value) -> None:
    """Fetch one tile's share."""
    places = [fn.offset(state, "i64", word) for word in range(_LINES_PER_TILE + 1)]
    lines = fn.load("i64", places[_LINES_PER_TILE])
    with fn.when(fn.compare(">", lines, 0)):
        length, pitch = fn.load("i64", places[_LENGTH]), fn.load("i64", places[_PITCH])
        cursor = fn.load("ptr", places[_RUN]), fn.load("i64", places[_OFFSET])
        with fn.loop(0, lines, 1, cursor) as line:
            run, offset = line.carried
            fn.prefetch(fn.offset(run, "i8", offset))
            offset = fn.add(offset, LINE_BYTES)
            ended = fn.compare(">=", offset, length)
            line.carried = [
                fn.offset(run, "i8", fn.select(ended, pitch, 0)),
                fn.select(ended, 0, offset),
            ]
        fn.store(line.carried[0], places[_RUN])
        fn.store(line.carried[1], places[_OFFSET])
