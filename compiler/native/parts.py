"""Even parts of a range.

Tiles, blocks and chunks are all cut this way. So a thread's share is the same rows from kernel to
kernel, and they stay in its own core's cache.
"""

from twinstep.compiler.native.function import Function, Operand, Value
from twinstep.compiler.native.pool import thread_count
from twinstep.framework.followed import as_one_step

MOST_CHUNKS = 256  # Enough to balance many threads, and few enough to cost nothing.
_MANY_ITEMS = 16  # With this many in a chunk, one more or less does not matter.


@as_one_step
def chunk_size(items: int, wanted: int) -> int:
    """The items in each of about `wanted` chunks, of which every thread gets equally many."""
    threads = thread_count()
    each = max(1, min(wanted, MOST_CHUNKS) // threads)
    while items % (each * threads) and each > 1 and items < _MANY_ITEMS * each * threads:
        each -= 1
    return -(-items // (each * threads))


def even_part(
    f: Function, number: Value, count: Value, extent: Value, grain: Operand = 1
) -> tuple[Value, Value]:
    """The start and length of one of `count` parts, which start on multiples of `grain`."""
    units = f.binary("udiv", extent, grain)
    each, rest = f.binary("udiv", units, count), f.binary("urem", units, count)
    following = f.add(number, 1)
    start, end = (
        f.mul(f.add(f.mul(at, each), f.binary("udiv", f.mul(at, rest), count)), grain)
        for at in (number, following)
    )
    return start, f.sub(f.select(f.compare("==", following, count), extent, end), start)
