"""Symbolic sizes against Python's integers: what folds or is proved must hold for all values."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_lower.dialects import sizes
from onnx_lower.dialects.errors import Unsupported
from onnx_lower.dialects.sizes import Condition, Symbol, as_python, substituted, term

M, N = (term(Symbol(serial, None, 0)) for serial in (1, 2))
K = term(Symbol(3, None, None, signed=True))
BINARY = [operator.add, operator.sub, operator.mul, sizes.minimum, sizes.maximum]
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.ge]

# Each formula is a function, so that it can be applied to symbols and to numbers alike.
LEAVES = st.integers(0, 2).map(lambda at: lambda values: values[at]) | st.integers(-4, 9).map(
    lambda number: lambda values: number
)


def compound(parts):
    def applied(function, *operands):
        return lambda values: function(*(operand(values) for operand in operands))

    divisors = st.integers(1, 6).map(lambda number: lambda values: number)
    conditions = st.builds(applied, st.sampled_from(RELATIONS), parts, parts)
    return st.one_of(
        st.builds(applied, st.sampled_from(BINARY), parts, parts),
        st.builds(applied, st.sampled_from([operator.floordiv, operator.mod]), parts, divisors),
        st.builds(applied, st.just(sizes.select), conditions, parts, parts),
    )


FORMULAS = st.recursive(LEAVES, compound, max_leaves=8)
VALUES = st.tuples(st.integers(0, 12), st.integers(0, 12), st.integers(-12, 12))


@settings(max_examples=400, deadline=None, database=None, derandomize=True)
@given(FORMULAS, FORMULAS, st.sampled_from(RELATIONS), VALUES)
def test_symbols_compute_as_numbers_do(left, right, relation, values):
    by_key = {symbol.key: value for symbol, value in zip((M, N, K), values)}
    size, holds = left((M, N, K)), relation(left((M, N, K)), right((M, N, K)))
    low, high = sizes.bounds(size)
    assert low <= left(values) <= high
    for expression, expected in (
        (size, left(values)),
        (holds, relation(left(values), right(values))),
    ):
        assert eval(as_python(expression, lambda symbol: f"({by_key[symbol.key]})")) == expected
        assert substituted(expression, by_key) == expected


@pytest.mark.parametrize(
    "claim",
    [
        lambda: (M + 3) * N - M * N == 3 * N,
        lambda: (4 * M + 6) // 2 == 2 * M + 3,
        lambda: M // 2 // 3 == M // 6,
        lambda: M // 2 <= M,
        lambda: M % 4 < 4,
        lambda: sizes.minimum(M, N) <= M,
        lambda: sizes.maximum(M, M + N) == M + N,
        lambda: sizes.select(M == 1, sizes.select(M == 0, 96, M), M) == M,
        lambda: sizes.select(M * M == 0, M, 2 * M * M) == 2 * M * M,
        lambda: 2 * M != 2 * N + 1,
        lambda: sizes.exact_quotient(M * N + N, M + 1) == N,
    ],
)
def test_what_is_proved(claim):
    assert claim() is True


def test_what_is_unknown_cannot_decide_a_python_branch():
    assert isinstance(K >= 0, Condition) and sizes.exact_quotient(M, N) is None
    with pytest.raises(Unsupported):
        bool(M < N)
