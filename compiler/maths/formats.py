"""The layouts of the floating-point formats."""

from typing import NamedTuple


class Format(NamedTuple):
    """A binary format of `width` bits, of which `fraction` follow the point."""

    width: int
    fraction: int

    @property
    def bias(self) -> int:
        """What the exponent field holds for 1.0."""
        return (1 << (self.width - self.fraction - 2)) - 1

    @property
    def infinity(self) -> int:
        """The bits of positive infinity."""
        return (2 * self.bias + 1) << self.fraction

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves it in the sum's low bits."""
        return 1.5 * (1 << self.fraction)


FORMATS = {
    "float16": Format(16, 10),
    "bfloat16": Format(16, 7),
    "float": Format(32, 23),
    "double": Format(64, 52),
}
