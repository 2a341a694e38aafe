"""`einsum` and `tensordot`, as transposes and matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from twinstep.framework.errors import op_error
from twinstep.framework.operands import TensorLike, as_axis, as_shape, as_tensor
from twinstep.framework.ops.checks import broadcast_shapes
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.ops.shape import broadcast_to, reshape, transpose
from twinstep.framework.sizes import Extent, differ, product
from twinstep.framework.tensor import Tensor
from twinstep.tensor.convention import Name, public
from twinstep.tensor.matrices import diagonal

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_USUAL_SIZE = 64  # stands in for an unknown size when products are put in order

Labels = Sequence[Hashable]


class _Operand(NamedTuple):
    """A tensor with a label for each axis: a letter, or a negative number under an ellipsis."""

    tensor: Tensor
    labels: Labels

    @property
    def sizes(self) -> dict[Hashable, Extent]:
        return dict(zip(self.labels, self.tensor._type.shape, strict=True))

    def summed_to(self, kept: Collection[Hashable]) -> _Operand:
        axes = tuple(at for at, label in enumerate(self.labels) if label not in kept)
        tensor = reduce_sum(self.tensor, axes=axes, keepdim=False) if axes else self.tensor
        return _Operand(tensor, [label for label in self.labels if label in kept])

    def ordered(self, labels: Labels) -> Tensor:
        return transpose(self.tensor, perm=tuple(map(self.labels.index, labels)))


def _without_repeats(x: Tensor, labels: list[Hashable]) -> _Operand:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [at for at, other in enumerate(labels) if other == label][:2]
            if differ(x._type.shape[first], x._type.shape[second]):
                raise op_error(ValueError, "einsum", f"the axes labelled {label} differ in size", x)
            x = diagonal(x, 0, first, second)
            labels = [other for at, other in enumerate(labels) if at not in (first, second)] + [
                label
            ]
    return _Operand(x, labels)


def _product(x: _Operand, y: _Operand, kept: set[Hashable], op: str) -> _Operand:
    x, y = x.summed_to({*kept, *y.labels}), y.summed_to({*kept, *x.labels})
    shared = [label for label in x.labels if label in y.labels]
    batch, inner = (
        [label for label in shared if (label in kept) is keep] for keep in (True, False)
    )
    rows, columns = ([label for label in one.labels if label not in shared] for one in (x, y))
    sizes = x.sizes | y.sizes
    for label in shared:
        pair = x.sizes[label], y.sizes[label]
        if differ(*pair) and 1 not in pair:
            problem = f"axes of sizes {pair[0]} and {pair[1]} are paired"
            raise op_error(ValueError, op, problem, x.tensor, y.tensor)
        (sizes[label],) = broadcast_shapes(pair[:1], pair[1:])

    def matrices(operand: _Operand, *groups: Labels) -> Tensor:
        order = [label for group in groups for label in group]
        whole = broadcast_to(operand.ordered(order), shape=tuple(sizes[label] for label in order))
        return reshape(
            whole, shape=tuple(product(map(sizes.__getitem__, group)) for group in groups)
        )

    left, right = matrices(x, batch, rows, inner), matrices(y, batch, inner, columns)
    labels = [*batch, *rows, *columns]
    result = left @ right if inner else left * right
    return _Operand(reshape(result, shape=tuple(sizes[label] for label in labels)), labels)


def _contract(operands: list[_Operand], output: Labels, op: str) -> Tensor:
    """Multiply the operands two at a time, always those with the smallest product."""

    def kept(pair: tuple[int, int]) -> set[Hashable]:
        return set(output).union(*(one.labels for at, one in enumerate(operands) if at not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        sizes = operands[pair[0]].sizes | operands[pair[1]].sizes
        remaining = (sizes[label] for label in sizes.keys() & kept(pair))
        return math.prod(size if isinstance(size, int) else _USUAL_SIZE for size in remaining)

    while len(operands) > 1:
        first, second = min(itertools.combinations(range(len(operands)), 2), key=result_size)
        operands[first] = _product(operands[first], operands[second], kept((first, second)), op)
        del operands[second]
    return operands[0].summed_to(output).ordered(output)


def _parsed(term: str, equation: str) -> tuple[str, bool, str]:
    if not (match := _TERM.fullmatch(term)):
        raise op_error(ValueError, "einsum", f"cannot read {term!r} in {equation!r}")
    return match[1], bool(match[2]), match[3]


@public
def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """Return the sum of products that `equation` states in Einstein's notation, as NumPy's does."""
    listed = len(operands) == 1 and isinstance(operands[0], list | tuple)
    tensors = list(map(as_tensor, operands[0] if listed else operands))
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(tensors):
        raise op_error(ValueError, "einsum", f"{equation!r} does not have {len(tensors)} operands")
    labelled, widest = [], 0
    for term, x in zip(inputs.split(","), tensors, strict=True):
        front, dots, back = _parsed(term, equation)
        spare = x.ndim - len(front + back)
        if spare < 0 or (spare and not dots):
            raise op_error(ValueError, "einsum", f"{term!r} does not label {x.ndim} axes", x)
        labelled.append(_without_repeats(x, [*front, *range(-spare, 0), *back]))
        widest = max(widest, spare)
    once = "".join(
        sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
    )
    front, dots, back = _parsed(result if arrow else f"...{once}", equation)
    if len(set(front + back) & set(inputs)) != len(front + back):
        problem = f"each output label of {equation!r} must be an input label, and occur once"
        raise op_error(ValueError, "einsum", problem)
    return _contract(labelled, [*front, *range(-widest * dots, 0), *back], "einsum")


@public
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: Name = None) -> Tensor:
    """Sum products over the last `axes` axes of `x` and the first of `y`, or over listed axes.

    One list serves for both. Of two, the shorter is continued as the longer is.
    """
    axes = axes.tolist() if hasattr(axes, "tolist") else axes
    if isinstance(axes, int):
        if not 0 <= axes <= min(x.ndim, y.ndim):
            raise op_error(ValueError, "tensordot", f"cannot sum over {axes} axes", x, y)
        axes = [range(x.ndim - axes, x.ndim), range(axes)]
    elif not axes or isinstance(axes[0], int):
        axes = [axes]
    of_x, of_y = (as_shape(one, "tensordot") for one in (axes[0], axes[:2][-1]))
    pairs = {
        as_axis(second, y, "tensordot"): as_axis(first, x, "tensordot")
        for first, second in zip(of_x + of_y[len(of_x) :], of_y + of_x[len(of_y) :], strict=True)
    }
    if len(set(pairs.values())) != max(len(of_x), len(of_y)):
        raise op_error(ValueError, "tensordot", "an axis is repeated", x, y)
    left, right = list(range(x.ndim)), [pairs.get(at, x.ndim + at) for at in range(y.ndim)]
    output = [label for label in left + right if label not in pairs.values()]
    return _contract([_Operand(x, left), _Operand(y, right)], output, "tensordot")
