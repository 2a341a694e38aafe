"""Places buffers in one arena, so that those never live together share memory."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

from twinstep.compiler.graph import Node
from twinstep.compiler.native.memory import ALIGNMENT


def place_buffers(uses: Sequence[Sequence[Node]]) -> tuple[dict[Node, int], int]:
    """Each buffer's offset, and the arena's size, given the buffers that each step touches."""
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    ending = defaultdict(list)
    for buffer, step in last.items():
        ending[step].append(buffer)
    arena, offsets = _Arena(), {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arena.take(_padded(buffer))
        for buffer in ending[step]:
            arena.give_back(offsets[buffer], offsets[buffer] + _padded(buffer))
    return offsets, arena.size


def _padded(buffer: Node) -> int:
    lines = -(-buffer.nbytes // ALIGNMENT)
    # Buffers that lie whole pages apart would compete for the same cache sets.
    return ALIGNMENT * (lines + 5 * (lines % 64 == 0))


class _Arena:
    """A best-fit allocator. Its gaps are (start, end) pairs, in order and never adjacent."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> int:
        gaps = self._gaps
        fitting = [
            (end - start, at) for at, (start, end) in enumerate(gaps) if end - start >= nbytes
        ]
        if not fitting:
            start = gaps.pop()[0] if gaps and gaps[-1][1] == self.size else self.size
            self.size = start + nbytes
            return start
        room, at = min(fitting)
        start, end = gaps[at]
        gaps[at : at + 1] = [(start + nbytes, end)] if room > nbytes else []
        return start

    def give_back(self, start: int, end: int) -> None:
        gaps = self._gaps
        at = bisect(gaps, (start, end))
        if at < len(gaps) and gaps[at][0] == end:
            end = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == start:
            at -= 1
            start = gaps.pop(at)[0]
        gaps.insert(at, (start, end))
