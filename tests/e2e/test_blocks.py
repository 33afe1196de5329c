"""ScatterND with the indices that exporters write for an assignment to slices."""

import numpy as np
import pytest

import onnx_lower
from support import assert_matches, feeds_for, model, op_names, values

# x[:, first::2, last] = u, as PyTorch exports it.
ASSIGNMENT = """(float[N,W,C] x, float[N,?,one] u) => (y)
<int64 zero={0}, int64 step={1}, int64[1] first={%d}, int64[1] far={99}, int64[1] ax={0},
 int64[1] two={2}, int64[1] last={%d}, int64[2] a0={1,2}, int64[1] a1={1}, int64[1] end={-1}> {
    shape = Shape(x) n = Gather(shape, zero) w = Gather(shape, step)
    rows = Range(zero, n, step) all = Range(zero, w, step) some = Slice(all, first, far, ax, two)
    i = Unsqueeze(rows, a0) j = Unsqueeze(some, a1) ij = Add(i, j) grid = Shape(ij)
    p = Expand(i, grid) q = Expand(j, grid) r = Expand(last, grid)
    pu = Unsqueeze(p, end) qu = Unsqueeze(q, end) ru = Unsqueeze(r, end)
    indices = Concat<axis=-1>(pu, qu, ru) v = Reshape(u, grid) y = ScatterND(x, indices, v) }"""


def is_slice_update(proto):
    return "aten.index_put.hacked_twin" not in op_names(onnx_lower.lower(proto))


@pytest.mark.parametrize("first, last, count", [(0, 1, 4), (1, -1, 3), (-2, 0, 1)])
def test_ranges_of_unknown_length(first, last, count):
    proto = model(ASSIGNMENT % (first, last))
    assert is_slice_update(proto)
    assert_matches(proto, u=values(2, count, 1))


def test_an_index_out_of_range():
    proto = model(ASSIGNMENT % (0, 3))
    with pytest.raises(onnx_lower.Error, match="out of range"):
        onnx_lower.compile(proto).run(feeds_for(proto, u=values(2, 4, 1)))


@pytest.mark.parametrize(
    "indices, is_block",
    [
        ([[1, 0], [1, 2], [3, 0], [3, 2]], True),
        ([[-1, 1], [-1, 2]], True),
        ([[1, 2], [1, 0], [3, 0], [3, 2]], False),
        ([[0, 0], [1, 0], [3, 0]], False),
        ([[-1, 0], [0, 0]], False),
        ([[0, 0], [1, 1]], False),
    ],
)
def test_constant_indices(indices, is_block):
    signature = f"(float[5,3,2] x, float[{len(indices)},2] u) => (y)"
    proto = model(f"{signature} {{ y = ScatterND(x, i, u) }}", i=np.int64(indices))
    assert is_slice_update(proto) == is_block
    assert_matches(proto)
