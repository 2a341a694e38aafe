"""The loop IR. It names no processor and no size, so one kernel serves many shapes.

A kernel's index space is cut into tiles, which are its work items. For each tile it runs its
stages in order; a stage is a loop nest around straight-line statements. Extents, strides,
addresses and scalars are words of the argument table.
"""

from typing import NamedTuple

from twinstep.framework.dtypes import DType


class Word(NamedTuple):
    """An entry of the kernel's argument table."""

    position: int


Size = int | Word


class Axis(NamedTuple):
    """An axis cut evenly into `blocks`, at multiples of `grain`. The last runs to the end."""

    extent: Word
    blocks: Word
    grain: int


class Slabs(NamedTuple):
    """A tile runs all its stages on `length` steps of `axis` at a time, so that they share a cache.

    Scratch holds one slab. The last slab takes in a remainder of fewer than `least` steps.
    """

    axis: int
    length: Word
    least: int


class Layout(NamedTuple):
    """How far, in elements, one step along each axis moves, and how much further each block."""

    steps: tuple[Size, ...]
    tile_steps: tuple[Size, ...] = ()
    in_scratch: bool = False  # Then it starts afresh with each tile or slab.


class Place(NamedTuple):
    """An element for each index: `base` is an address, or a byte offset into the tile's scratch."""

    base: Word
    layout: int


class Statement(NamedTuple):
    """One operation on the values of earlier statements, which `args` gives by position.

    Besides the elementwise primitives and the checks, `op` is one of:

    - "literal": the whole number `detail`. "scalar": the number whose bits are the word `detail`.
    - "index": the offset of `place`, as a number.
    - "load": from `place`, moved by `args[0] * detail` if there is an argument.
    - "store": `args[0]` to `place`, moved by `args[1] * detail` if there is a second argument.
    - "update": a store in a stage that overwrites what it loads.
    - "increase": a store that adds to what is there.
    - "fold": combines `args[0]` into `place`, as the `Fold` in `detail` says.
    - "scan": stores the running sum of `args[0]` along the axis `detail`.
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    place: Place | None = None
    detail: "Size | Fold" = 0


class Fold(NamedTuple):
    """A reduction over a tile's part of `axes`. A long float32 sum runs in float64.

    Where ragged lanes hold separate totals, those run in `spare`, in which no two steps overlap:
    a load that straddles two recent stores would stall.
    """

    op: str
    axes: tuple[int, ...]
    is_long: bool = False
    spare: Place | None = None


class Stage(NamedTuple):
    """Loops over a tile's part of some axes, outermost first; the last takes `lanes` at a time.

    If the lanes may not divide that part, the stage is `ragged`: its last step moves back to end
    at the edge, and so repeats some lanes. No access then needs a mask or a scalar tail.
    """

    loops: tuple[int, ...]
    lanes: int
    ragged: bool
    body: tuple[Statement, ...]


class LoopKernel(NamedTuple):
    """A whole kernel. Equal kernels share machine code."""

    axes: tuple[Axis, ...]
    layouts: tuple[Layout, ...]
    stages: tuple[Stage, ...]
    scratch_bytes: int
    slabs: Slabs | None = None


# The statements that must not act twice on the lanes that a ragged stage repeats.
ONCE_ONLY = frozenset({"update", "increase", "fold"})
