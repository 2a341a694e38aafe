"""The kernel of `random_bits`: Philox4x64-10, word for word as NumPy's generator gives it."""

from twinstep.compiler.native.function import Function, Value, constant

WORDS_PER_ITEM = 8  # One block of four 64-bit numbers.
_ROUNDS = 10
_MULTIPLIERS = (0xD2E7470EE14C6C93, 0xCA5A826395121157)
_KEY_STEPS = (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)


def random_bits_text() -> str:
    """The kernel's module. Its arguments are the output, the key and the count of 32-bit words."""
    f = Function()
    _, first, last = f.parameters
    out, key, word_count = f.argument(0), f.argument(1), f.argument(2, "i64")
    keys = [f.load("i64", f.offset(key, "i64", half)) for half in range(2)]
    spare = f.alloca("i32", WORDS_PER_ITEM)
    with f.loop(first, last) as block:
        numbers = _encrypt(f, f.add(block.index, 1), keys)
        start = f.mul(block.index, WORDS_PER_ITEM)
        place, room = f.offset(out, "i32", start), f.sub(word_count, start)
        partial = f.compare("<", room, WORDS_PER_ITEM)
        destination = f.select(partial, spare, place)
        for position, number in enumerate(numbers):
            f.store(number, f.offset(destination, "i64", position))
        with f.when(partial), f.loop(0, room) as word:
            kept = f.load("i32", f.offset(spare, "i32", word.index))
            f.store(kept, f.offset(place, "i32", word.index))
    return f.text()


def _encrypt(f: Function, counter: Value, keys: list[Value]) -> list[Value]:
    state = [counter, *[constant("i64", 0)] * 3]
    for _ in range(_ROUNDS):
        high0, low0 = _multiply(f, state[0], _MULTIPLIERS[0])
        high1, low1 = _multiply(f, state[2], _MULTIPLIERS[1])
        state = [
            f.binary("xor", high1, f.binary("xor", state[1], keys[0])),
            low1,
            f.binary("xor", high0, f.binary("xor", state[3], keys[1])),
            low0,
        ]
        keys = [f.add(key, step) for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return state


def _multiply(f: Function, number: Value, multiplier: int) -> tuple[Value, Value]:
    """The high and low halves of the unsigned product."""
    product = f.mul(f.convert("zext", number, "i128"), multiplier)
    high = f.binary("lshr", product, 64)
    return f.convert("trunc", high, "i64"), f.convert("trunc", product, "i64")
