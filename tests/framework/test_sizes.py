import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinstep.framework.sizes import broadcast_sizes, new_symbol, substitute

expressions = st.recursive(
    st.sampled_from(["n", "m", 1, 2, 6]),
    lambda inner: st.tuples(
        st.sampled_from(
            [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
        ),
        inner,
        inner,
    ),
    max_leaves=8,
)


def evaluate(expression, names):
    if isinstance(expression, tuple):
        function, left, right = expression
        return function(evaluate(left, names), evaluate(right, names))
    return names.get(expression, expression)


@given(expressions, st.integers(0, 20), st.integers(0, 20))
def test_arithmetic_commutes_with_binding(expression, n, m):
    symbols = {"n": new_symbol(), "m": new_symbol()}
    try:
        expected = evaluate(expression, {"n": n, "m": m})
    except ZeroDivisionError:
        return
    assert substitute(evaluate(expression, symbols), {symbols["n"]: n, symbols["m"]: m}) == expected


def test_equal_expressions_are_one_object():
    n, m = new_symbol(), new_symbol()
    assert n * 784 // 784 is n
    assert (n + 1) * m - m is m * n
    assert broadcast_sizes([broadcast_sizes([n, m]), n, 1]) is broadcast_sizes([m, n])


@pytest.mark.parametrize("use", [int, bool, range, lambda n: n > 0])
def test_python_cannot_use_an_unknown_size(use):
    with pytest.raises(ValueError, match="unknown until"):
        use(new_symbol())
