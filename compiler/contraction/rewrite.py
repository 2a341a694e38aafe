"""Reshape the contractions of a bound Program of primitives into ones that run faster."""

import copy
import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from twinstep.compiler.contraction.pooling import MOST_TAPS, Recipe, is_tiling, scatter_tiles
from twinstep.framework.builder import trace
from twinstep.framework.context import using
from twinstep.framework.dtypes import int32
from twinstep.framework.ir import Instruction, Program, Var
from twinstep.framework.operands import astype
from twinstep.framework.ops.elementwise import masked
from twinstep.framework.ops.index import check_index
from twinstep.framework.ops.matmul import dot, swap_last
from twinstep.framework.ops.reduce import reduce_sum
from twinstep.framework.ops.shape import concat, slice_
from twinstep.framework.ops.window import conv_input_grad, window_argmax, window_scatter
from twinstep.framework.passes import prune
from twinstep.framework.sizes import known
from twinstep.framework.tensor import Tensor

_LEAST_TERMS = 3
_MATCHED = frozenset({"add", "slice", "window_max", "window_argmax", "window_scatter"})

# A function of tensors that gives an instruction's result, and the variables to apply it to.
Replacement = tuple[Callable[..., Tensor], Sequence[Var]]
Terms = list[tuple[Var, Instruction | None]]


def rewrite_contractions(program: Program) -> Program:
    """Return a Program with the same variables. What it no longer needs is left as dead code."""
    live = prune(program, program.outputs).instructions
    matcher = _Matcher(live, program.outputs)
    replaced: dict[Instruction, list[Instruction]] = {}
    for call in reversed(live):
        if replacement := matcher.match(call):
            replaced[call] = _instructions(call, *replacement)
    result = copy.copy(program)
    result.instructions = [
        new for call in program.instructions for new in replaced.get(call, [call])
    ]
    return result


def guard_transposed_convolutions(program: Program) -> Program:
    """Return a Program with a check that fails if a weight of a `conv_input_grad` is not finite.

    Its kernel multiplies weights by zeros beyond the border, which would turn those into NaN.
    """

    def guarded(call: Instruction) -> list[Instruction]:
        def function(y: Tensor, weight: Tensor) -> Tensor:
            is_bad = astype(weight - weight != 0, int32)
            passed = check_index(is_bad, size=1, wrap=False) == 0
            return conv_input_grad(y, masked(passed, weight), **call.attrs)

        return _instructions(call, function, call.inputs) if call.op is conv_input_grad else [call]

    result = copy.copy(program)
    result.instructions = [new for call in program.instructions for new in guarded(call)]
    return result


def _instructions(
    old: Instruction, function: Callable[..., Tensor], inputs: Sequence[Var]
) -> list[Instruction]:
    """The instructions of `function(*inputs)`, of which the last defines `old`'s result."""
    with using(line=old.line, autocast=None):
        part = trace(function, [var.type for var in inputs])
    outer = dict(zip(part.inputs + part.outputs, (*inputs, *old.outputs), strict=True))
    return [
        dataclasses.replace(
            call,
            inputs=tuple(outer.get(var, var) for var in call.inputs),
            outputs=tuple(outer.get(var, var) for var in call.outputs),
        )
        for call in part.instructions
    ]


class _Matcher:
    """Finds replacements, given the instructions last to first."""

    def __init__(self, calls: Sequence[Instruction], outputs: Sequence[Var]) -> None:
        self._producers = {var: call for call in calls for var in call.outputs}
        self._uses = Counter([*outputs, *(var for call in calls for var in call.inputs)])
        self._inner_sums: set[Instruction] = set()
        self._shallow_rights = {c.inputs[1] for c in calls if c.op is dot and _is_shallow(c)}

    def match(self, call: Instruction) -> Replacement | None:
        name = call.op.name
        if name not in _MATCHED or call in self._inner_sums:
            return None
        # Half precision rounds after each product, and the rewrites would not.
        if call.outputs[0].type.dtype.is_half or not known(call.outputs[0].type.shape):
            return None
        if name == "add":
            terms = self._terms(call)
            return self._sum_of_products(terms) or self._sum_of_column_sums(terms)
        if name == "slice":
            product = self._only_producer(call.inputs[0])
            sliced = functools.partial(_sliced_product, **call.attrs)
            return (sliced, product.inputs) if product and product.op is dot else None
        return self._pooling(call) if is_tiling(**call.attrs) else None

    def _pooling(self, call: Instruction) -> Replacement | None:
        window, x = call.attrs["window"], call.inputs[0]
        if call.op is window_scatter:
            scatter = functools.partial(scatter_tiles, size=call.attrs["size"], window=window)
            return scatter, call.inputs
        if not (1 < math.prod(window) <= MOST_TAPS and call.outputs[0].type.size):
            return None
        recipe = Recipe(x, self._producers)
        large = [var for var in recipe.sources if var.type.size == x.type.size]
        if len(large) != 1 or self._uses[large[0]] == 1:
            recipe = Recipe(x, {})  # The steps would need more memory than their result does.
        pool = functools.partial(recipe.pooled, window=window, gives_taps=call.op is window_argmax)
        return pool, recipe.sources

    def _only_producer(self, var: Var) -> Instruction | None:
        """The instruction that defines a variable, if that has a single use."""
        return self._producers.get(var) if self._uses[var] == 1 else None

    def _terms(self, root: Instruction) -> Terms:
        """What a tree of additions adds up, last to first. A term used only there has its maker."""
        terms, pending = [], list(root.inputs)
        while pending:
            var = pending.pop()
            call = self._only_producer(var) if var.type is root.outputs[0].type else None
            if call and call.op.name == "add":
                self._inner_sums.add(call)
                pending += call.inputs
            else:
                terms.append((var, call))
        return terms

    def _sum_of_column_sums(self, terms: Terms) -> Replacement | None:
        """The gradient of a reused bias, from the rows that are joined for its weight."""
        matrices = []
        for _, call in reversed(terms):
            if not call or call.op is not reduce_sum or call.attrs["axes"] != (0,):
                return None
            if call.inputs[0] not in self._shallow_rights or call.inputs[0].type.ndim != 2:
                return None
            matrices.append(call.inputs[0])
            attrs = call.attrs
        if len(matrices) < _LEAST_TERMS:
            return None
        return lambda *tensors: reduce_sum(concat(*tensors, axis=0), **attrs), matrices

    def _sum_of_products(self, terms: Terms) -> Replacement | None:
        """Shallow products that are added up, as for a weight that an unrolled loop reuses."""
        factors: list[tuple[Var, ...]] = []
        others = []
        for var, call in terms:
            if call and call.op is dot and _is_shallow(call):
                factors.append(call.inputs)
            else:
                others.append(var)
        if len(factors) < _LEAST_TERMS or len(others) > 1:
            return None
        sides = zip(*reversed(factors), strict=True)
        (lefts, swap_left), (rights, swap_right) = map(self._unswapped, sides)

        def product(*tensors: Tensor) -> Tensor:
            count = len(factors)
            left = _joined(tensors[:count], -1, swap_left)
            right = _joined(tensors[count : 2 * count], -2, swap_right)
            return sum(tensors[2 * count :], dot(left, right))

        return product, [*lefts, *rights, *others]

    def _unswapped(self, matrices: Sequence[Var]) -> tuple[Sequence[Var], bool]:
        """The matrices' sources and True, if all are transposes: those join without reordering."""
        rank = matrices[0].type.ndim
        swap = {"perm": (*range(rank - 2), rank - 1, rank - 2)}
        calls = [self._producers.get(var) for var in matrices]
        sources = [c.inputs[0] for c in calls if c and c.op.name == "transpose" and c.attrs == swap]
        return (sources, True) if len(sources) == len(matrices) else (matrices, False)


def _is_shallow(product: Instruction) -> bool:
    """Whether copying a product's operands costs less than writing its result."""
    left, right, result = (var.type.size for var in (*product.inputs, *product.outputs))
    return known((left, right)) and left + right <= result


def _joined(matrices: Sequence[Tensor], axis: int, swapped: bool) -> Tensor:
    joined = concat(*matrices, axis=matrices[0].ndim + (-3 - axis if swapped else axis))
    return swap_last(joined) if swapped else joined


def _sliced_product(left: Tensor, right: Tensor, **window: tuple[Any, ...]) -> Tensor:
    """Compute only the part of a product that is used."""
    whole = {"starts": 0, "steps": 1, "sizes": left._type.shape[-1]}
    rows = {key: (*each[:-1], whole[key]) for key, each in window.items()}
    columns = {key: (*each[:-2], whole[key], each[-1]) for key, each in window.items()}
    return dot(slice_(left, **rows), slice_(right, **columns))
