"""The five behaviours that other front ends get wrong, locked down against the spec's formulas."""

import numpy as np
import pytest

import onnx_lower
from support import assert_matches, assert_runs, model, op_names, values

TYPES = {"int64": np.int64, "uint8": np.uint8, "bool": bool, "float16": np.float16}


def depth_to_space(x, block, mode):
    n, channels, h, w = x.shape
    depth = channels // block**2
    y = np.empty((n, depth, h * block, w * block), x.dtype)
    for c, i, j in np.ndindex(depth, block, block):
        offset = i * block + j
        y[:, c, i::block, j::block] = x[
            :, offset * depth + c if mode == "DCR" else c * block**2 + offset
        ]
    return y


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block, depth", [(2, 3), (3, 5), (1, 7), (3, 1)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_depth_to_space(mode, block, depth, dynamic):
    x = values(2, depth * block**2, 5, 7)
    shape = "N,C,H,W" if dynamic else ",".join(map(str, x.shape))
    proto = model(
        f'(float[{shape}] x) => (y) {{ y = DepthToSpace<blocksize={block}, mode="{mode}">(x) }}'
    )
    assert_runs(proto, {"x": x}, [depth_to_space(x, block, mode)], rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("block, batch", [(1, 2), (2, 2), (3, 1), (2, 0)])
def test_space_to_depth_is_the_exact_inverse(mode, name, block, batch):
    y = values(batch, 3 * block**2, 5, 7, dtype=TYPES[name])
    if y.dtype.kind in "iu" and batch:
        y.flat[:2] = np.iinfo(y.dtype).min, np.iinfo(y.dtype).max
    proto = model(
        f'({name}[N,3,H,W] x) => (y) {{ y = SpaceToDepth<blocksize={block}, mode="{mode}">(x) }}',
        28,
    )
    assert_runs(proto, {"x": depth_to_space(y, block, mode)}, [y], rtol=0, atol=0)


def test_space_to_depth_of_millions_of_channels():
    x = values(1, 4194241, 2, 2, dtype=np.uint8)
    proto = model("(uint8[1,4194241,2,2] x) => (y) { y = SpaceToDepth<blocksize=2>(x) }")
    assert_runs(proto, {"x": x}, [x.reshape(-1, 4).T.reshape(1, -1, 1, 1)])


@pytest.mark.parametrize(
    "c, a, b",
    [
        ("3,1,7", "5,1", "2,1,1,7"),
        ("C,one,W", "H,one", "N,1,1,W"),
        ("", "H,7", "one"),
        ("zero,1", "one,W", "W"),
    ],
)
def test_where_broadcasts_all_three(c, a, b):
    shapes = [f"[{shape}]" * bool(shape) for shape in (c, a, b)]
    assert_matches(
        model("(bool{} c, int64{} a, int64{} b) => (y) {{ y = Where(c, a, b) }}".format(*shapes))
    )


def test_where_on_a_run_time_expand():
    proto = model(
        "(bool[H,1] c, float[W] a, float b, int64[3] s) => (y) { e = Expand(b, s) y = "
        "Where(c, a, e) }"
    )
    assert_matches(proto, s=[3, 1, 7])


def test_where_on_equal_dynamic_shapes_is_bare():
    proto = model("(bool[N,W] c, float[N,W] a, float[N,W] b) => (y) { y = Where(c, a, b) }")
    names = op_names(onnx_lower.lower(proto))
    assert "aten.where.self" in names
    assert not {"aten.broadcast_to", "aten.index_select", "aten.to.dtype"} & {*names}


@pytest.mark.parametrize(
    "shape, order",
    [
        ((800, 600, 1), [1, 0, 2]),
        ((800, 600, 1), [2, 1, 0]),
        ((1, 500, 400, 3), [0, 3, 1, 2]),
        ((1, 500, 400, 3), [3, 0, 2, 1]),
        ((3, 1, 5, 1, 7), [4, 1, 3, 0, 2]),
        ((1, 5, 7), [1, 2, 0]),
    ],
)
def test_transpose_with_unit_sizes(shape, order):
    x = values(*shape)
    proto = model(f"(float{list(shape)} x) => (y) {{ y = Transpose<perm={order}>(x) }}")
    assert_runs(proto, {"x": x}, [x.transpose(order)], rtol=0, atol=0)


@pytest.mark.parametrize(
    "call",
    [
        "Conv<pads=[1,0,0,2], strides=[2,1]>(x, w)",
        "Conv<group=3>(x, d)",
        "MaxPool<kernel_shape=[2,3]>(x)",
        "AveragePool<kernel_shape=[3,2], pads=[1,1,1,1]>(x)",
        "GlobalAveragePool(x)",
        "BatchNormalization(x, g, b, m, v)",
        "Upsample(x, s)",
    ],
)
@pytest.mark.parametrize("shape", ["2,3,5,7", "N,3,H,W"])
def test_nchw_stays_nchw(call, shape):
    channel = {name: np.abs(values(3, seed=seed)) for seed, name in enumerate("gbmv")}
    weights = {"w": values(5, 3, 2, 3), "d": values(6, 1, 3, 2), "s": np.float32([1, 1, 2, 3])}
    proto = model(f"(float[{shape}] x) => (y) {{ y = {call} }}", 9, **weights, **channel)
    assert_matches(proto)
    assert "aten.permute" not in op_names(onnx_lower.lower(proto))


@pytest.mark.parametrize("shape", ["3,3", "3,3,3", "3,3,3,3", "3,3,3,3,3"])
def test_batch_norm_scales_the_channel_axis(shape):
    channel = {name: np.abs(values(3, seed=seed)) for seed, name in enumerate("gbmv")}
    assert_matches(
        model(f"(float[{shape}] x) => (y) {{ y = BatchNormalization(x, g, b, m, v) }}", **channel)
    )


@pytest.mark.parametrize("outputs", ["y", "y, c"])
def test_batch_norm_after_a_convolution(outputs):
    channel = {name: np.abs(values(5, seed=seed)) for seed, name in enumerate("gbmv")}
    graph = (
        f"(float[N,3,H,W] x) => ({outputs}) "
        f"{{ c = Conv(x, w) y = BatchNormalization(c, g, b, m, v) }}"
    )
    assert_matches(model(graph, w=values(5, 3, 2, 3), **channel))
