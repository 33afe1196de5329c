"""The planner of the arena."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_lower.native.runtime.memory import LINE, arena_offsets

BUFFERS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 9)), max_size=20
)


def planned(buffers, start=0):
    """Each buffer is its size, its first command and its last."""
    lifetimes = [([], []) for _ in range(20)]
    for number, (_, first, last) in enumerate(buffers):
        lifetimes[first][0].append(number)
        lifetimes[last][1].append(number)
    return arena_offsets([size for size, _, _ in buffers], lifetimes, start)


@settings(database=None, derandomize=True)
@given(BUFFERS)
def test_buffers_that_live_together_lie_apart(drawn):
    buffers = [(size, first, first + length) for size, first, length in drawn]
    offsets, total = planned(buffers, start=2 * LINE)
    placed = [(offset, offset + size, *life) for offset, (size, *life) in zip(offsets, buffers)]
    assert all(low >= 2 * LINE and high <= total and low % LINE == 0 for low, high, _, _ in placed)
    for a, b in itertools.combinations(placed, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] < b[2] or b[3] < a[2]


def test_a_chain_needs_room_for_two():
    assert planned([(1024, step, step + 1) for step in range(10)])[1] == 2 * (1024 + LINE)


def test_neighbouring_gaps_join():
    offsets, _ = planned([(512, 0, 0), (512, 0, 1), (64, 0, 5), (1024, 2, 3)])
    assert offsets[3] == 0
