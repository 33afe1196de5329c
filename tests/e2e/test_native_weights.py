"""The native products whose weights stay narrow, and those of bytes."""

import ml_dtypes
import numpy as np
import pytest

import onnx_lower
from support import assert_same, feeds_for, model, onnxruntime, values

COLUMNS = 100


def block_weights(bits, depth, block, zeros):
    """A MatMulNBits node's constants, and the matrix that they stand for."""
    rng, blocks, in_byte = np.random.default_rng(bits), -(-depth // block), 8 // bits

    def packed(fields):
        fields = np.pad(fields, [(0, 0), (0, -fields.shape[1] % in_byte)])
        shifted = fields.reshape(COLUMNS, -1, in_byte) << np.arange(0, 8, bits)
        return shifted.sum(2).astype(np.uint8)

    codes = rng.integers(0, 2**bits, (COLUMNS, blocks * block))
    scales = np.float32(rng.uniform(0.5, 1, (COLUMNS, blocks)) / 2**bits)
    constants = {"b": packed(codes).reshape(COLUMNS, blocks, -1), "s": scales}
    offsets = np.full(scales.shape, 2 ** (bits - 1))
    if zeros == "whole":
        constants["z"] = packed(offsets := rng.integers(0, 2**bits, scales.shape))
    elif zeros == "real":
        constants["z"] = offsets = np.float32(rng.uniform(0, 2**bits, scales.shape))
    weights = (codes - offsets.repeat(block, 1)) * scales.astype(float).repeat(block, 1)
    return constants, weights[:, :depth].T


def block_product(constants, bits, depth, block, level):
    options = f"K={depth}, N={COLUMNS}, bits={bits}, block_size={block}, accuracy_level={level}"
    call = f"com.microsoft.MatMulNBits<{options}>(x, {', '.join(constants)})"
    return model(f"(float[N,{depth}] x) => (float[N,?] y) {{ y = {call} }}", **constants)


FORMATS = [
    (4, 256, 32, None),
    (4, 203, 16, "whole"),
    (8, 192, 64, "real"),
    (2, 320, 128, "whole"),
]


@pytest.mark.parametrize("bits, depth, block, zeros", FORMATS)
def test_block_weights_are_exact_unless_the_model_allows_less(bits, depth, block, zeros):
    constants, weights = block_weights(bits, depth, block, zeros)
    exact, rounding = (
        onnx_lower.compile(block_product(constants, bits, depth, block, level)) for level in (3, 4)
    )
    for rows in 1, 2, 13:
        x = values(rows, depth)
        x[-1, :block] = 0
        assert_same(exact.run({"x": x}), [np.float32(x @ weights)])
        blocks = np.pad(x, [(0, 0), (0, -depth % block)]).reshape(rows, -1, block)
        peaks = np.abs(blocks).max(2, keepdims=True).clip(1e-30)
        rounded = (np.rint(blocks * (127 / peaks)) * (peaks / 127)).reshape(rows, -1)
        (y,) = rounding.run({"x": x})
        # Only a processor that has a dot product of bytes gains from rounding.
        assert any(np.allclose(y, a[:, :depth] @ weights, 1e-4, 2e-5) for a in (rounded, x))
    x[0, 3] = np.nan
    assert np.isnan(rounding.run({"x": x})[0]).sum(1).tolist() == [COLUMNS] + [0] * 12


@pytest.mark.parametrize(
    "dtype, stray", [(ml_dtypes.bfloat16, 0), (np.float16, 0), (np.float16, 1)]
)
def test_weights_that_fit_sixteen_bits_lose_nothing(dtype, stray):
    w = values(200, COLUMNS).astype(dtype).astype(np.float32)
    w[-1, -1] += stray * 2.0**-18
    program = onnx_lower.compile(model("(float[N,200] x) => (y) { y = MatMul(x, w) }", w=w))
    for rows in slice(-1, None), slice(None):
        assert_same(program.run({"x": np.eye(200, dtype=np.float32)[rows]}), [w[rows]], 0, 0)


@pytest.mark.parametrize("depth, dtype", [(192, ml_dtypes.int4), (170, np.uint8)])
def test_weights_that_are_dequantized_in_blocks(depth, dtype):
    codes = (values(depth, COLUMNS, dtype=np.uint8) % 8).astype(dtype)
    scales = np.abs(values(6, COLUMNS))
    graph = f"""(float[N,{depth}] x) => (y)
        {{ w = DequantizeLinear<axis=0, block_size=32>(q, s) y = MatMul(x, w) }}"""
    program = onnx_lower.compile(model(graph, q=codes, s=scales))
    weights = codes.astype(float) * scales.repeat(32, 0)[:depth]
    for x in values(1, depth), values(7, depth):
        assert_same(program.run({"x": x}), [np.float32(x @ weights)], atol=1e-4)


@pytest.mark.parametrize(
    "channels, dtype, window",
    [
        (3, "uint8", "pads=[1,2,0,1], strides=[2,1]"),
        (10, "int8", "pads=[1,1,1,1]"),
        (16, "uint8", "pads=[2,1,2,1], dilations=[2,1]"),
    ],
)
def test_a_convolution_of_bytes_pads_with_its_zero_point(channels, dtype, window):
    inputs = f"{dtype}[N,{channels},9,11] x, {dtype} a"
    proto = model(
        f"({inputs}) => (y) {{ y = ConvInteger<{window}>(x, w, a, b) }}",
        w=values(21, channels, 3, 3, dtype=np.uint8) * 2,
        b=np.array(77, np.uint8),
    )
    feeds = feeds_for(proto, a=99)
    assert_same(onnx_lower.compile(proto).run(feeds), onnxruntime(proto, feeds))


def test_a_product_of_bytes_that_are_both_fed():
    inputs = "uint8[3,14,37] x, int8[3,37,70] w, uint8 a, int8 b"
    proto = model(f"({inputs}) => (y) {{ y = MatMulInteger(x, w, a, b) }}")
    feeds = feeds_for(proto, a=200, b=-9)
    x, w = (feeds[name].astype(np.int32) for name in "xw")
    assert_same(onnx_lower.compile(proto).run(feeds), [(x - 200) @ (w + 9)])
