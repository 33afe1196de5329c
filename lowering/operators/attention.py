"""Attention operators outside the default domain. ONNX's own comes from its function body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.sizes import maximum, same, select
from onnx_lower.lowering import (
    Size,
    Subgraph,
    Tensor,
    Unsupported,
    arange,
    cat,
    constant,
    lowers,
    require,
    stack,
    where,
    zeros,
)
from onnx_lower.lowering.operators.indexing import scatter
from onnx_lower.lowering.operators.slicing import split_into

MICROSOFT = "com.microsoft"


def _split_heads(x: Tensor, heads: Size) -> Tensor:
    """[batch, length, heads * size] to [batch, heads, length, size]"""
    hidden = x.sizes(rank=3)[2]
    require(heads > 0 and hidden % heads == 0, "the number of heads must divide the hidden size")
    return x.unflatten(2, heads, hidden // heads).transpose(1, 2)


def _merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _shared(x: Tensor, heads: Size) -> Tensor:
    """Keys or values, repeated for each of the query heads that share them."""
    batch, own, length, size = x.sizes(rank=4)
    require(heads % own == 0, "the key heads must divide the query heads")
    return (
        x.unsqueeze(2)
        .expand(batch, own, heads // own, length, size)
        .view(batch, heads, length, size)
    )


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    factor = constant(scale, q.dtype) if scale else 1 / constant(q.sizes(rank=4)[3], q.dtype).sqrt()
    return (q @ _shared(k, q.shape[1]).transpose()) * factor


@lowers("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None,
    softmax_precision: int | None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
) -> Tensor:
    wide = dtypes.working(q.dtype)
    scores = _scores(q.to(wide), k.to(wide), scale).to(
        dtypes.from_onnx(softmax_precision) if softmax_precision else wide
    )
    weights = (score_mod(scores)[0] if score_mod else scores).softmax()
    weights = prob_mod(weights)[0] if prob_mod else weights
    y: Tensor = weights.to(wide) @ _shared(v.to(wide), q.shape[1])
    return y.to(q.dtype)


def _rotated(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, width: Size = 0
) -> Tensor:
    """`x` is [batch, heads, length, size]; `positions` is [batch or 1, length]."""
    half = cos.sizes(rank=2)[1] if same(width, 0) else width // 2
    cos, sin = (
        table.to(x.dtype).narrow(1, 0, half).take(positions).unsqueeze(1) for table in (cos, sin)
    )
    turning = x.narrow(3, 0, 2 * half)
    a, b = (
        (turning.slice(3, start, step=2) for start in (0, 1)) if interleaved else turning.chunks(2)
    )
    turned = stack([a * cos - b * sin, b * cos + a * sin], 4 if interleaved else 3).flatten(3)
    return cat([turned, x.slice(3, 2 * half)], 3)


@lowers("RotaryEmbedding", domain=MICROSOFT, widen=True)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Tensor:
    heads = x if x.rank == 4 else _split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    if positions.rank < 2:  # the position of the first token
        positions = positions.view(1, 1) + arange(heads.shape[2])
    y = _rotated(heads, positions, cos, sin, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else _merge_heads(y)


def _visible_keys(mask: Tensor, batch: Size, total: Size) -> Tensor:
    """From any of onnxruntime's key masks, to bools that broadcast against the scores."""
    if mask.rank == 1:  # where each row's keys end, and perhaps where they start
        require(
            (mask.numel == batch) | (mask.numel == 2 * batch),
            "the mask must hold one or two values per row",
        )
        ends, starts = (
            mask.to(I64).pad([(0, 2 * batch - mask.numel)]).view(2, batch, 1, 1, 1).chunks(2, 0)
        )
        return ((arange(total) < ends) & (arange(total) >= starts)).view(batch, 1, 1, total)
    if mask.rank > 3:
        raise Unsupported("a mask of rank 4 is not supported")
    return (mask.unsqueeze(1) if mask.rank == 2 else mask).unsqueeze(1) > 0


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scale: float | None,
    masked: float,
    causal: bool,
) -> list[Tensor]:
    scores, length, total = _scores(q, k, scale), q.shape[2], k.shape[2]
    penalty = (
        None
        if mask is None
        else where(_visible_keys(mask, q.shape[0], total), zeros((), q.dtype), masked)
    )
    if causal:
        future = arange(total) > arange(length).unsqueeze(1) + (total - length)
        lowest = dtypes.finite_range(q.dtype)[0]
        penalty = where(future, lowest, zeros((), q.dtype) if penalty is None else penalty)
    if bias is not None:
        penalty = bias if penalty is None else penalty + bias
    scores = scores if penalty is None else scores + penalty
    return [_merge_heads(scores.softmax() @ v), k, v, scores]


@lowers("Attention", domain=MICROSOFT, widen=True)
def packed_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float | None,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
    output_count: int,
    **rest: int,
) -> list[Tensor]:
    _require_unset(rest, "do_rotary", "past_present_share_buffer", "rotary_embedding_dim")
    projected = x @ weights if bias is None else x @ weights + bias
    parts = (
        split_into(projected, list(qkv_hidden_sizes), 2)
        if qkv_hidden_sizes
        else projected.chunks(3)
    )
    q, k, v = (_split_heads(part, num_heads) for part in parts)
    if past is not None:
        k, v = cat([past.at(0, 0), k], 2), cat([past.at(0, 1), v], 2)
    y = _attend(q, k, v, mask, attention_bias, scale, mask_filter_value, unidirectional)[0]
    return [y, stack([k, v], 0)] if output_count > 1 else [y]


def _require_unset(attributes: Mapping[str, object], *known: str, **defaults: object) -> None:
    """Attributes for features that are not lowered pass only at their default values."""
    for name, value in attributes.items():
        if value != (dict.fromkeys(known, 0) | defaults).get(name):
            raise Unsupported(f"the attribute {quoted(name)} is not supported")


@lowers("MultiHeadAttention", domain=MICROSOFT, widen=True)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    *,
    num_heads: int,
    scale: float | None,
    mask_filter_value: float = -10000,
    unidirectional: bool = False,
) -> list[Tensor]:
    if k is None:  # [batch, length, heads, 3, size]
        q, k, v = (q.at(3, index).flatten(2) for index in range(3))
    elif v is None:
        k, v = (k.at(3, index).flatten(2) for index in range(2))
    assert k is not None and v is not None
    if bias is not None:
        hidden = q.shape[2]
        q = q + bias.slice(0, 0, hidden)
        if k.rank == 3:
            k, v = k + bias.slice(0, hidden, 2 * hidden), v + bias.slice(0, 2 * hidden)
    q, k, v = (x if x.rank == 4 else _split_heads(x, num_heads) for x in (q, k, v))
    if past_k is not None and past_v is not None:
        k, v = cat([past_k, k], 2), cat([past_v, v], 2)
    return _attend(q, k, v, mask, attention_bias, scale, mask_filter_value, unidirectional)


def _cached(past: Tensor | None, new: Tensor, places: Tensor, total: Size) -> Tensor:
    """The cache with `new` written at `places`. It grows unless it already has room."""
    batch, heads, _, size = new.shape
    past = zeros([batch, heads, 0, size], new.dtype) if past is None else past
    length = maximum(total, past.shape[2])
    room = past.pad([(0, length - past.shape[2]), (0, 0)]).view(batch, heads, length, size)
    return scatter(room, 2, places.view(batch, 1, new.shape[2], 1).expand(*new.shape), new, "none")


@lowers("GroupQueryAttention", domain=MICROSOFT, widen=True)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last_positions: Tensor,
    total: Size,
    cos: Tensor | None,
    sin: Tensor | None,
    position_ids: Tensor | None,
    bias: Tensor | None,
    sink: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    **rest: object,
) -> list[Tensor]:
    unquantized = {"k_quant_type": "NONE", "v_quant_type": "NONE"}
    rest.pop("qk_norm_epsilon", None)  # it only matters with inputs that are not supported
    _require_unset(
        rest, "qk_output", "sliding_window_cache", "kv_cache_bit_width", causal=1, **unquantized
    )
    if k is None or v is None:
        counts: list[Size] = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_into(_split_heads(q, sum(counts)), counts, 1)
    else:
        q, k, v = (
            _split_heads(q, num_heads),
            _split_heads(k, kv_num_heads),
            _split_heads(v, kv_num_heads),
        )
    batch, _, length, _ = q.shape
    ends = last_positions.to(I64).view(batch, 1) + 1
    # A first prompt is padded on the right; later tokens follow what each row has seen.
    places = (ends - length) * select(total == length, 0, 1) + arange(length)
    if do_rotary:
        require(cos is not None and sin is not None, "do_rotary needs the cosine and sine tables")
        assert cos is not None and sin is not None
        at = places if position_ids is None else position_ids
        q, k = (_rotated(x, at, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_k, k, places, total), _cached(past_v, v, places, total)
    scores, keys = _scores(q, k.slice(2, 0, total), scale), arange(total)
    scores = (scores / softcap).tanh() * softcap if softcap else scores
    scores = scores if bias is None else scores + bias.slice(3, 0, total)
    queries = places.view(batch, 1, length, 1)
    visible = (keys <= queries) & (keys < ends.view(batch, 1, 1, 1))
    if local_window_size >= 0:
        visible = visible & (keys > queries - local_window_size)
    scores = scores + where(visible, zeros((), q.dtype), dtypes.finite_range(q.dtype)[0])
    if (
        sink is not None or smooth_softmax == 1
    ):  # one more logit, which takes weight and gives nothing
        extra = zeros((), q.dtype) if sink is None else sink.view(num_heads, 1, 1)
        weights = (
            cat([scores, extra.expand(batch, num_heads, length, 1)], 3).softmax().slice(3, 0, -1)
        )
    else:
        weights = scores.softmax()
    return [_merge_heads(weights @ _shared(v.slice(2, 0, total), num_heads)), k, v]
