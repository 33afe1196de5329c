"""The com.microsoft operators, each against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

from support import assert_matches, assert_runs, model, onnxruntime, values
from support.nodes import check_node, node

X = "float[N,H,16] x"
WEIGHTS = {"g": values(16), "b": values(16, seed=1), "w": values(16, 48) / 4, "c": values(48)}


def check(inputs, call, outputs="y", weights=WEIGHTS, **options):
    graph = f"({inputs}) => ({outputs.replace(' ,', '')}) {{ {outputs} = com.microsoft.{call} }}"
    assert_matches(model(graph, **weights), **options)


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "BiasGelu(x, b)",
        "FastGelu(x)",
        "FastGelu(x, b)",
        "QuickGelu(x)",
        "QuickGelu<alpha=0.5>(x)",
        "FusedMatMul<alpha=0.5>(x, w)",
        "FusedMatMul<transB=1>(x, x)",
        "FusedMatMul<transA=1>(x, x)",
        "FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)",
    ],
)
def test_fused(call):
    check(X, call)


@pytest.mark.parametrize(
    "call",
    [
        "SkipLayerNormalization<epsilon=1e-5>(x, s, g, b, b)",
        "SkipLayerNormalization(x, s, g)",
        "SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, s, g, b)",
    ],
)
def test_skip_norms(call):
    check(f"{X}, float[N,H,16] s", call, "y, mean, inverse, z")


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_layer_norm(axis):
    graph = f"(float[N,5,16] x) => (y) {{ y = SimplifiedLayerNormalization<axis={axis}>(x, g) }}"
    assert_matches(model(graph, g=values(16) if axis < 0 else values(5, 16)))


def test_embed_layer_norm():
    tables = WEIGHTS | {"words": values(11, 16), "places": values(7, 16), "kinds": values(2, 16)}
    call = "EmbedLayerNormalization(t, s, words, places, kinds, g, b, m)"
    given = {"t": [[3, 0, 10], [7, 7, 1]], "s": [[0, 0, 1], [0, 1, 1]], "m": [[1, 1, 0], [1, 1, 1]]}
    check("int32[N,C] t, int32[N,C] s, int32[N,C] m", call, "y, n, e", tables, **given)


@pytest.mark.parametrize(
    "options", ["", ", unidirectional=1", ", scale=0.3", ", qkv_hidden_sizes=[12,12,24]"]
)
@pytest.mark.parametrize("mask", [[3, 5], [[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]], [4, 5, 0, 0]])
def test_attention(options, mask):
    check(
        f"{X}, int32{list(np.shape(mask))} m",
        f"Attention<num_heads=2{options}>(x, w, c, m)",
        m=mask,
    )


def test_attention_with_a_past_and_a_bias():
    inputs = f"{X}, float[2,N,2,3,8] p"
    check(inputs, "Attention<num_heads=2, unidirectional=1>(x, w, c, , p)", "y, z")
    check(f"{X}, float[1,2,5,5] a", "Attention<num_heads=2>(x, w, c, , , a)")


@pytest.mark.parametrize(
    "extra, call, outputs",
    [
        ("", ">(x, k, v)", "y"),
        ("", ">(x, k, v, c)", "y"),
        (", int32[N,W] m", ">(x, k, v, , m)", "y"),
        (", float[N,2,H,W] a", ", scale=0.2>(x, k, v, , , a)", "y"),
        (", float[N,2,C,8] p, float[N,2,C,8] r", ">(x, k, v, , , , p, r)", "y, s, t"),
        ("", ", unidirectional=1>(x, x, x)", "y"),
    ],
)
def test_multi_head_attention(extra, call, outputs):
    mask = [[1, 1, 1, 0, 1, 0, 0], [1] * 7]
    check(
        f"{X}, float[N,W,16] k, float[N,W,16] v{extra}",
        f"MultiHeadAttention<num_heads=2{call}",
        outputs,
        m=mask,
    )


@pytest.mark.parametrize(
    "options",
    [
        "",
        ", local_window_size=2",
        ", softcap=2.0",
        ", do_rotary=1",
        ", do_rotary=1, rotary_interleaved=1",
    ],
)
@pytest.mark.parametrize("past, new, last", [(0, 5, [4, 4]), (6, 1, [6, 6]), (3, 2, [4])])
def test_group_query_attention(options, past, new, last):
    batch, angles = len(last), values(16, 8)
    inputs = ", ".join(
        [
            f"float[{batch},{new},64] q",
            *(f"float[{batch},{new},32] {x}" for x in "kv"),
            *(f"float[{batch},2,{past},16] {x}" for x in "pr"),
            f"int32[{batch}] n, int32 t",
        ]
    )
    call = (
        f"GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>(q, k, v, p, r, n, "
        f"t{', cos, sin' * ('rotary' in options)})"
    )
    check(
        inputs,
        call,
        "y, a, b",
        {"cos": np.cos(angles), "sin": np.sin(angles)},
        n=last,
        t=past + new,
    )


@pytest.mark.parametrize(
    "shape, options, half",
    [
        ("N,H,16", "interleaved=0", 4),
        ("N,2,H,8", "interleaved=1", 4),
        ("N,H,16", "num_heads=2, rotary_embedding_dim=4", 2),
    ],
)
@pytest.mark.parametrize("positions", [[3], [[0, 2, 1, 5, 4], [1, 1, 9, 3, 0]]])
def test_rotary_embedding(shape, options, half, positions):
    tables = {"cos": np.cos(values(11, half)), "sin": np.sin(values(11, half))}
    inputs = f"float[{shape}] x, int64{list(np.shape(positions))} p"
    check(inputs, f"RotaryEmbedding<{options}>(x, p, cos, sin)", weights=tables, p=positions)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("rows, depth, block", [(1, 96, 32), (13, 80, 16), (3, 72, 32)])
@pytest.mark.parametrize("rest", ["", ", z", ", z, , c"])
def test_matmul_n_bits(bits, rows, depth, block, rest):
    blocks, rng = -(-depth // block), np.random.default_rng(0)
    weights = {
        "b": rng.integers(0, 256, (37, blocks, block * bits // 8), np.uint8),
        "s": values(37, blocks) / 2**bits,
        "z": rng.integers(0, 256, (37, -(-blocks * bits // 8)), np.uint8),
        "c": values(37),
    }
    call = f"MatMulNBits<K={depth}, N=37, bits={bits}, block_size={block}>(a, b, s{rest})"
    check(f"float[N,{rows},{depth}] a", call, weights=weights, atol=1e-4)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("rest", ["", ", z"])
def test_gather_block_quantized(dtype, rest):
    each = 2 if dtype == np.uint8 else 1
    weights = {
        "d": values(7, 64 // each, dtype=np.int8).astype(dtype),
        "s": values(7, 4),
        "z": values(7, 4 // each, dtype=np.int8).astype(dtype),
    }
    call = f"GatherBlockQuantized<block_size=16>(d, i, s{rest})"
    check("int64[N,C] i", call, weights=weights, i=[[0, 6, -1], [3, 3, 2]])


@pytest.mark.parametrize("columns", [(), (37,)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_matmuls(columns, dtype):
    # Small weights, as onnxruntime's AVX2 kernel saturates its sums of two products.
    weights = {
        "w": values(16, 37, dtype=dtype) // 2,
        "s": np.abs(values(*columns)) / 100,
        "z": values(*columns, dtype=dtype) // 8,
        "c": values(37),
        "t": np.float32(0.02),
        "u": np.uint8(9),
    }
    weights = {name: np.asarray(x) for name, x in weights.items()}
    check(X, "DynamicQuantizeMatMul(x, w, s, z, c)", weights=weights)
    check("uint8[N,H,16] x", "MatMulIntegerToFloat(x, w, t, s, u, z, c)", weights=weights)


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(a, s, z, b, t, u, t, z)",
        "QLinearMul(a, s, z, b, t, u, t, z)",
        "QLinearSigmoid(a, s, z, r, z)",
        "QLinearLeakyRelu<alpha=0.3>(a, s, z, t, u)",
        "QLinearSoftmax<axis=-1, opset=13>(a, s, z, r, z)",
        "QLinearGlobalAveragePool<channels_last=0>(a, s, z, t, u)",
        "QLinearGlobalAveragePool<channels_last=1>(a, s, z, t, u)",
        "QLinearAveragePool<kernel_shape=[3,3], pads=[1,0,1,0]>(a, s, z, t, u)",
        "QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>"
        "(a, s, z, t, u)",
        "NhwcMaxPool<kernel_shape=[2,3], pads=[1,0,0,1], strides=[1,2]>(a)",
        "QLinearConcat<axis=1>(t, u, a, s, z, a, t, u)",
        "QLinearWhere(c, a, s, z, b, t, u, t, z)",
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear(call, dtype):
    weights = {
        "s": np.float32(0.0371),
        "t": np.float32(0.0613),
        "r": np.float32(1 / 256),  # onnxruntime floors 1 / scale in its softmax
        "z": np.array(7, dtype),
        "u": np.array(19, dtype),
    }
    weights = {name: np.asarray(x) for name, x in weights.items()}
    check(f"{dtype}[N,C,H,W] a, {dtype}[W] b, bool[H,1] c", call, weights=weights)


@pytest.mark.parametrize(
    "activation",
    [
        "",
        ', activation="Relu"',
        ', activation="HardSwish"',
        ', activation="LeakyRelu", activation_params=[0.3]',
        ', activation="Clip", activation_params=[-0.5, 1.0]',
        ', activation="HardSigmoid", activation_params=[0.3, 0.4]',
    ],
)
def test_fused_conv(activation):
    feeds = {"x": values(2, 4, 5, 5), "w": values(6, 2, 3, 3), "b": values(6)}
    call = f"FusedConv<group=2{activation}>(x, w, b, z)"
    check_node(call, z=values(2, 6, 3, 3), **feeds)


@pytest.mark.parametrize("name", ["Relu", "Selu", "HardSigmoid", "Celu", "ParametricSoftplus"])
def test_fused_gemm(name):
    parameters = "activation_alpha=0.3, activation_beta=0.6, activation_gamma=2.0"
    call = f'FusedGemm<transB=1, beta=2.0, activation="{name}", {parameters}>(a, b, c)'
    check_node(call, a=values(3, 4), b=values(5, 4), c=values(5))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norms(channels_last):
    """onnxruntime has no CPU kernel for these, so ONNX's operators spell them out."""
    feeds = {"x": values(2, 6, 3, 4), "g": values(6), "b": values(6, seed=1), "s": values(2, 6)}
    definition = """(float[2,6,3,4] x, float[6] g, float[6] b, float[2,6] s) => (y, t, z)
        <int64[2] axes = {2, 3}> {
        shift = Add(s, b)
        spread = Unsqueeze(shift, axes)
        t = Add(x, spread)
        n = GroupNormalization<num_groups=3>(t, g, b)
        gate = Sigmoid(n)
        y = Mul(n, gate)
        z = GroupNormalization<num_groups=3>(x, g, b) }"""
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    y, total, plain = (y.transpose(order) for y in onnxruntime(model(definition), feeds))
    feeds["x"] = feeds["x"].transpose(order)
    options = f"groups=3, channels_last={channels_last}"
    call = f"SkipGroupNorm<{options}, activation=1>(x, g, b, s, b)"
    assert_runs(node(call, feeds, "y, t"), feeds, [y, total])
    assert_runs(node(f"GroupNorm<{options}, activation=0>(x, g, b)", feeds), feeds, [plain])


def test_the_other_operators_of_diffusion_models():
    feeds = {"x": values(2, 3, 4, 6), "b": values(6), "w": values(5, 1, 1, 6)}
    biased = feeds["x"] + feeds["b"]
    gates = {"x": biased[..., 3:]}
    (gelu,) = onnxruntime(node("Gelu(x)", gates), gates)
    for call, expected in [
        ("BiasAdd(x, b, x)", biased + feeds["x"]),
        ("BiasSplitGelu(x, b)", biased[..., :3] * gelu),
        ("NhwcConv(x, w)", feeds["x"] @ feeds["w"][:, 0, 0].T),
    ]:
        assert_runs(node(call, feeds), feeds, [expected])


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    weights = {"b": np.arange(0, 249, 3, np.uint8), "s": values(11)}
    options = f"K=33, N=5, block_size=16, quant_type={quant_type}"
    feeds = {"a": np.eye(33, dtype=np.float32)}
    (matrix,) = check_node(f"MatMulBnb4<{options}>(a, b, s)", weights=weights, rtol=1e-6, **feeds)
    # onnxruntime's CPU kernel does not follow its schema here.
    feeds = {"a": values(2, 5)}
    backward = node(f"MatMulBnb4<{options}, transB=0>(a, b, s)", feeds, weights=weights)
    assert_runs(backward, feeds, [feeds["a"] @ matrix.T])


@pytest.mark.parametrize("rows", [0, 3])
def test_matmul_n_bits_may_be_left_out(rows):
    feeds = {"b": values(rows, 1, 8, dtype=np.uint8), "s": values(rows)}
    call = "MatMulNBits<K=16, N=3, block_size=16>(a, b, s, , , c)"
    check_node(call, weights={"c": values(3)}, unknown=[0], a=values(2, 16), **feeds)


@pytest.mark.parametrize(
    "dtype, options, scales",
    [
        (np.uint8, "block_size=16", (4, 4)),
        (ml_dtypes.int4, "block_size=16, gather_axis=1", (4, 2)),
        (ml_dtypes.float8_e4m3fn, "block_size=0", (4, 1)),
        (ml_dtypes.float8_e5m2, "block_size=16", (1, 2)),
        (ml_dtypes.float4_e2m1fn, "block_size=0, gather_axis=1", (1, 1)),
    ],
)
def test_gather_block_quantized_out_of_range(dtype, options, scales):
    weights = {"d": (values(4, 32) * 3).astype(dtype), "s": values(*scales)}
    indices = np.int64([1, -4, 4, -5, 32, -33])
    check_node(f"GatherBlockQuantized<{options}>(d, i, s)", weights=weights, i=indices)


@pytest.mark.parametrize("rest", ["", ", s", ", s, z"])
def test_quantized_gemm(rest):
    feeds = {"a": values(3, 4, dtype=np.uint8), "b": values(4, 5, dtype=np.int8) // 2}
    scalars = {"s": np.float32(0.037), "z": np.uint8(90), "u": np.int8(0)}
    check_node(f"QGemm(a, s, z, b, s, u, c{rest})", c=values(5, dtype=np.int32), **feeds, **scalars)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_qlinear_conv(channels_last):
    weights = {"w": values(3, 4, 2, 3, dtype=np.int8) // 2, "t": np.abs(values(3)) / 100}
    scalars = {"s": np.float32(0.037), "z": np.uint8(90), "u": np.int8(0)}
    call = f"QLinearConv<channels_last={channels_last}, pads=[1,0,0,1]>(x, s, z, w, t, u, s, z, b)"
    feeds = {"x": values(2, 4, 5, 4, dtype=np.uint8), "b": values(3, dtype=np.int32)}
    check_node(call, weights=weights, **feeds, **scalars)


@pytest.mark.parametrize("scales, lengths", [((2,), ""), ((2, 12), "n")])
def test_dynamic_quantize_lstm(scales, lengths):
    weights = {
        "w": values(2, 4, 12, dtype=np.int8) // 2,
        "r": values(2, 3, 12, dtype=np.int8) // 2,
        "s": np.abs(values(*scales)) / 50,
        "z": np.zeros(scales, np.int8),
    }
    options = 'hidden_size=3, direction="bidirectional"'
    call = f"DynamicQuantizeLSTM<{options}>(x, w, r, b, {lengths}, h, h, , s, z, s, z)"
    feeds = {"x": values(5, 3, 4), "b": values(2, 24), "h": values(2, 3, 3)}
    check_node(call, "y, yh, yc", weights, n=np.int32([4, 0, 2]), **feeds)


@pytest.mark.parametrize("segments", [True, False])
def test_quantized_embed_layer_norm(segments):
    shapes = {"words": (11, 8), "places": (7, 8), "kinds": (2, 8), "g": (8,)}
    weights = {name: values(*shape, dtype=np.uint8) for name, shape in shapes.items()}
    ids, kinds, scale, zero = ("m", "kinds", "s", "z") if segments else [""] * 4
    inputs = f"t, {ids}, words, places, {kinds}, g, g, m, s, r, {scale}, r, s, z, u, {zero}, u, z"
    feeds = {"t": np.int32([[3, 0, 10], [7, 7, 1]]), "m": np.int32([[1, 1, 0], [1, 1, 1]])}
    scalars = {"s": np.float32(0.03), "r": np.float32(0.01), "z": np.uint8(50), "u": np.uint8(9)}
    check_node(f"QEmbedLayerNormalization({inputs})", "y, n", weights, **feeds, **scalars)
