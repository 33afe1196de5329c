"""The generated heap, driven by host code of our own."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_lower.native.llvm.target import current_target
from onnx_lower.native.runtime import calls, state
from onnx_lower.native.runtime.code import HostCode, Op
from onnx_lower.native.runtime.state import LINE

BUFFERS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 9), st.integers(0, 9)), max_size=20
)


def placed(buffers):
    """Each is its size, its first step and its last. Gives a second run's offsets, and its peak."""
    code, blocks = HostCode(0), {}
    for step in range(20):
        for number, (size, first, _) in enumerate(buffers):
            if first == step:
                blocks[number] = code.result(Op.ALLOCATE, size)
        for number, (_, _, last) in enumerate(buffers):
            if last == step:
                code.emit(Op.RELEASE, 0, blocks[number])
    runtime = calls._runtime(current_target())
    session = calls._Session(code.finish(), runtime)
    for _ in range(2):
        assert runtime.enter(session.address, b"", runtime.pool(1), False) == state.Status.OK
    words = session.words.tolist()
    offsets = [words[blocks[n].index] - words[state.ARENA] for n in range(len(buffers))]
    return offsets, words[state.PEAK]


@settings(database=None, derandomize=True, deadline=None)
@given(BUFFERS)
def test_buffers_that_live_together_lie_apart(drawn):
    buffers = [(size, first, first + length) for size, first, length in drawn]
    offsets, peak = placed(buffers)
    spans = [(low, low + LINE + size, *life) for low, (size, *life) in zip(offsets, buffers)]
    assert all(low >= 0 and high <= peak and low % LINE == 0 for low, high, _, _ in spans)
    for a, b in itertools.combinations(spans, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] < b[2] or b[3] < a[2]


def test_a_chain_needs_room_for_two():
    assert placed([(1024, step, step + 1) for step in range(10)])[1] == 2 * (1024 + 2 * LINE)


def test_neighbouring_gaps_join():
    offsets, _ = placed([(512, 0, 0), (512, 0, 1), (64, 0, 5), (1024, 2, 3)])
    assert offsets[3] == 0
