"""The less common forms of onnxruntime's attention operators, each against onnxruntime."""

import numpy as np
import pytest

import onnx_lower
from support import assert_runs, assert_same, onnxruntime, op_names, values
from support.nodes import check_node, node

CACHED = "y, keys, values"
TABLES = {"cos": np.cos(values(16, 8)), "sin": np.sin(values(16, 8))}
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("queries, keys", [(3, 5), (4, 2), (1, 3)])
@pytest.mark.parametrize("past", ["", ", , , , p, p"])
def test_causal_attention_with_unequal_lengths(queries, keys, past):
    call = f"MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k{past})"
    feeds = {"q": values(2, queries, 8), "k": values(2, keys, 8), "p": values(2, 2, 2, 4)}
    check_node(call, CACHED, **feeds)


@pytest.mark.parametrize("mask", [[0, 2], [3, 3, 1, 2], [2, 3, 0, 3, 6, 0, 2, 5]])
def test_masks_of_one_axis(mask):
    call = "MultiHeadAttention<num_heads=2, mask_filter_value=-50.0>(q, q, q, , m)"
    if len(mask) == 4:  # only Attention takes starts
        call = "Attention<num_heads=2>(q, w, b, m)"
    feeds = {"q": values(2, 3, 8), "w": values(8, 24) / 4, "b": values(24)}
    check_node(call, unknown=[0], m=np.int32(mask), **feeds)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantized_attention(columns):
    weights = {
        "w": values(8, 24, dtype=np.int8) // 2,
        "t": np.asarray(np.abs(values(*columns)) / 100),
        "u": np.asarray(values(*columns, dtype=np.int8) // 8),
    }
    feeds = {"x": values(2, 3, 8, dtype=np.uint8), "b": values(24), "p": values(2, 2, 2, 1, 4)}
    call = "QAttention<num_heads=2, unidirectional=1>(x, w, b, s, t, m, z, u, p)"
    others = {"s": np.float32(0.02), "z": np.uint8(40), "m": np.int32([4, 2])}
    check_node(call, "y, present", weights, **feeds, **others)


def step(length, slots, ends, total=None, new=None):
    """GroupQueryAttention's first seven inputs, for four heads of size 16 that share two."""
    batch = len(ends)
    new = length if new is None else new
    return {
        "q": values(batch, length, 64),
        "k": values(batch, new, 32),
        "v": values(batch, new, 32, seed=1),
        "pk": values(batch, 2, slots, 16),
        "pv": values(batch, 2, slots, 16, seed=1),
        "n": np.int32(ends) - 1,
        "t": np.array(total or max(ends), np.int32),
    }


def grouped(options="", **named):
    """The call, with its later inputs named by their position, as in `i9="positions"`."""
    rest = ", ".join(named.get(f"i{index}", "") for index in range(7, 17))
    inputs = f"q, k, v, pk, pv, n, t, {rest}".rstrip(", ")
    return f"GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>({inputs})"


@pytest.mark.parametrize(
    "options",
    ["", ", causal=0", ", local_window_size=2", ", local_window_size=2, smooth_softmax=1"],
)
def test_a_padded_prompt(options):
    feeds = step(5, 0, [2, 5])
    feeds["k"][0, 2:] = feeds["v"][0, 2:] = np.nan
    check_node(grouped(options), CACHED, **feeds)


@pytest.mark.parametrize("unknown", [(), (0, 2)])
def test_unused_slots_reach_nothing(unknown):
    feeds = step(1, 6, [3, 5])
    for cache in feeds["pk"], feeds["pv"]:
        cache[0, :, 2:] = cache[1, :, 4:] = np.nan
    check_node(grouped(), CACHED, unknown=unknown, **feeds)


@pytest.mark.parametrize(
    "feeds, positions",
    [
        (step(3, 0, [3, 3]), [[4, 1, 7], [2, 2, 2]]),
        (step(3, 2, [5]), [[4, 1, 7]]),
        (step(1, 4, [3, 5]), [[9], [1]]),
    ],
)
def test_position_ids(feeds, positions):
    call = grouped(", do_rotary=1", i7="cos", i8="sin", i9="at")
    check_node(call, CACHED, TABLES, at=np.int64(positions), **feeds)


@pytest.mark.parametrize("length, ends", [(1, [4, 2]), (2, [4]), (4, [4])])
def test_no_new_keys(length, ends):
    call = grouped(", do_rotary=1", i7="cos", i8="sin")
    check_node(call, CACHED, TABLES, **step(length, 5, ends, new=0))


@pytest.mark.parametrize("low, options", [(-np.inf, ""), (LOWEST, ""), (LOWEST, ", softcap=9.0")])
def test_a_bias_that_masks_whole_rows(low, options):
    bias = values(1, 4, 3, 3)
    bias[..., :2] = low
    check_node(grouped(options, i10="bias"), CACHED, bias=bias, **step(3, 0, [3, 3]))


@pytest.mark.parametrize("kind", [1, 2])
def test_the_scores_as_an_output(kind):
    call = grouped(f", qk_output={kind}, softcap=2.0", i11="sink")
    check_node(call, f"{CACHED}, scores", sink=values(4), **step(2, 2, [4]))


@pytest.mark.parametrize("bits, kind, scales", [(8, "TENSOR", [1]), (4, "CHANNEL", [1, 2, 1, 16])])
def test_a_quantized_cache(bits, kind, scales):
    feeds = step(1, 4, [3, 5])
    feeds["pk"] = feeds["pv"] = values(2, 2, 4, 2 * bits, dtype=np.int8 if bits == 8 else np.uint8)
    options = f', kv_cache_bit_width={bits}, k_quant_type="PER_{kind}", v_quant_type="PER_{kind}"'
    scale = (np.abs(values(*scales)) + 1) / 2 ** (bits - 1)
    check_node(grouped(options, i12="s", i13="s"), CACHED, s=scale, **feeds)


@pytest.mark.parametrize("length, ends", [(1, [4, 8]), (5, [12]), (6, [6])])
def test_a_sliding_cache(length, ends):
    """At these lengths the cache ends up full, so that no slot is unspecified."""
    call = grouped(", sliding_window_cache=1, local_window_size=3", i10="bias")
    check_node(call, CACHED, bias=values(1, 4, length, max(ends)), **step(length, 4, ends))


def test_padded_chunks():
    feeds = step(3, 7, [5, 2, 4], total=7) | {"counts": np.int32([2, 0, 3])}
    proto = node(grouped(", do_rotary=1", i7="cos", i8="sin", i16="counts"), feeds, CACHED, TABLES)
    expected = onnxruntime(proto, feeds)
    y, keys, _ = onnx_lower.compile(proto, "interpreter").run(feeds)
    for row, (count, last) in enumerate(zip(feeds["counts"], feeds["n"])):
        assert_same(y[row, :count], expected[0][row, :count])
        assert_same(keys[row, :, : last + 1], expected[1][row, :, : last + 1])


def test_normalized_queries_and_keys():
    """onnxruntime's CPU kernel refuses the weights, so it is given the normalized values."""
    feeds = step(2, 2, [4]) | {"w": values(16)}
    normalized = dict(feeds)
    for name, epsilon in ("q", 0.5), ("k", 1e-6):
        heads = feeds[name].reshape(1, 2, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * feeds["w"]
        normalized[name] = heads.reshape(1, 2, -1)
    expected = onnxruntime(node(grouped(), feeds, CACHED), normalized)
    proto = node(grouped(", q_norm_epsilon=0.5", i14="w", i15="w"), feeds, CACHED)
    assert_runs(proto, feeds, expected)


@pytest.mark.parametrize("feeds", [step(1, 2, [5]), step(1, 6, [5], total=3), step(3, 4, [2], 5)])
def test_lengths_that_do_not_fit_are_refused(feeds):
    with pytest.raises(onnx_lower.Error, match="seqlens_k"):
        onnx_lower.compile(node(grouped(), feeds, CACHED), "interpreter").run(feeds)


@pytest.mark.parametrize("options", ["", ", local_window_size=2"])
def test_grouped_attention_stays_one_op(options):
    proto = node(grouped(options), step(1, 4, [3, 5]), CACHED, unknown=[0])
    assert op_names(onnx_lower.lower(proto)).count("aten.scaled_dot_product_attention") == 1
