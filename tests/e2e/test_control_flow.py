import numpy as np
import pytest

import onnx_lower
from support import assert_matches, assert_runs, model, op_names, values

GROWING = """(int64 n, bool go, float[W] x) => (all, sums) <float limit={1000}> {
  all, sums = Loop(n, go, x)
    <body = body (int64 i, bool c, float[?] v) => (bool d, float[?] w, float s) {
    f = Cast<to=1>(i)  e = Add(x, f)  w = Concat<axis=0>(v, e)
    s = ReduceSumSquare<keepdims=0>(w)  d = Less(s, limit) }>
}"""


@pytest.mark.parametrize("n, go", [(0, True), (3, False), (1, True), (4, True), (500, True)])
def test_a_loop_whose_value_grows(n, go):
    assert_matches(model(GROWING), n=n, go=go)


@pytest.mark.parametrize("c", [False, True])
def test_branches_of_different_ranks(c):
    graph = """(bool c, float[H,W] x) => (y) {
      t = If(c) <then_branch = a () => (p) { p = ReduceSum<keepdims=0>(x) },
                 else_branch = b () => (q) { q = Transpose(x) }>
      y = Neg(t) }"""
    x = values(5, 7)
    assert_runs(model(graph), {"c": np.array(c), "x": x}, [np.asarray(-(x.sum() if c else x.T))])


def test_the_branch_not_taken_may_be_invalid():
    graph = """(bool c, float[H] x) => (float[?] y) <int64[1] far={99}> {
      y = If(c) <then_branch = a () => (float[?] p) { p = Gather(x, far) },
                 else_branch = b () => (float[?] q) { q = Neg(x) }> }"""
    assert_matches(model(graph), c=False)


def test_scan_in_reverse_along_another_axis():
    graph = """(float[H] s, float[H,W] x) => (t, y) {
      t, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
        scan_output_axes=[1],
        body = body (float[H] a, float[H] b) => (float[H] c, float[H] d)
        { c = Add(a, b) d = Mul(c, b) }> }"""
    assert_matches(model(graph))


def test_a_sequence_built_by_a_loop():
    graph = """(int64 n, float[W] x) => (y) <bool go={1}> {
      e = SequenceEmpty<dtype=1>()
      s = Loop(n, go, e)
        <body = body (int64 i, bool c, seq(float[W]) a) => (bool d, seq(float[W]) b) {
        f = Cast<to=1>(i)  m = Mul(x, f)  b = SequenceInsert(a, m)  d = Identity(c) }>
      y = ConcatFromSequence<axis=1, new_axis=1>(s) }"""
    assert_matches(model(graph), n=5)


def test_a_recurrence_with_every_size_unknown():
    call = 'GRU<direction="bidirectional", hidden_size=1>(x, w, r, , n)'
    proto = model(
        f"(float[one,H,one] x, float[N,C,one] w, int32[H] n) => (y, h) {{ y, h = {call} }}",
        r=values(2, 3, 1),
    )
    assert_matches(proto, n=[1] * 5)


def test_recurrent_operators_are_not_unrolled():
    def lstm(steps):
        call = "LSTM<hidden_size=4>(x, w, r, , n)"
        graph = f"(float[{steps},3,5] x, int32[3] n) => (y, h, c) {{ y, h, c = {call} }}"
        return model(graph, w=values(1, 16, 5), r=values(1, 16, 4))

    assert_matches(lstm(7), n=[7, 2, 5])
    assert len(op_names(onnx_lower.lower(lstm(700)))) < len(op_names(onnx_lower.lower(lstm(7)))) + 5
