"""GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import Truth, maximum, same, select
from onnx_lower.dialects.torch.record import replaced
from onnx_lower.lowering import (
    Size,
    Tensor,
    arange,
    cat,
    lowers,
    require,
    require_all,
    where,
    zeros,
)
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.onnx_to_torch.operators._caches import Cache, Coding, evicted
from onnx_lower.lowering.onnx_to_torch.operators.attention import (
    MICROSOFT,
    both,
    merge_heads,
    scaled_scores,
    shared,
    split_heads,
)
from onnx_lower.lowering.onnx_to_torch.operators.normalization import rms_norm
from onnx_lower.lowering.onnx_to_torch.operators.rotary import rotated
from onnx_lower.lowering.onnx_to_torch.operators.slicing import split_into

Quantization: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


@dataclass
class _Step:
    """Where one call's tokens lie in each row's sequence. The tensors are [batch, 1, 1, 1]."""

    length: Size  # of the queries, with their padding
    total: Size  # no row is longer
    starts: Tensor
    ends: Tensor
    follows: Size  # 0 in a first prompt, and otherwise 1
    is_padded: Truth  # whether a row may end before its last query

    @staticmethod
    def of(q: Tensor, last_positions: Tensor, total: Size, counts: Tensor | None) -> _Step:
        batch, _, length, _ = q.shape
        ends = last_positions.to(I64).view(batch, 1, 1, 1) + 1
        if counts is None:
            # A first prompt is padded on the right; later tokens follow what each row has seen.
            follows = select(total == length, 0, 1)
            starts = (ends - length) * follows
            fits = starts + length <= total
        else:
            follows = 1
            starts = ends - counts.to(I64).view(*ends.shape)
            fits = (starts <= ends) & (ends <= starts + length) & (ends <= total)
        require_all(fits & (starts >= 0) & (ends > 0), "seqlens_k does not fit the other lengths")
        return _Step(length, total, starts, ends, follows, counts is not None or total == length)

    def positions(self, given: Tensor | None) -> Tensor:
        """[batch, length], for the rotary embedding."""
        if given is None:
            return self.starts.flatten(1) + arange(self.length)
        counted = given.flatten().at(0, 0) + arange(self.length)
        # A first prompt may come with only its first position, and no other is read.
        listed = given.pad([(0, maximum(self.length - given.sizes(rank=2)[1], 0))])
        require((given.shape[1] >= self.length) | (self.follows == 0), "position_ids is too short")
        return counted + (listed.narrow(1, 0, self.length) - counted) * self.follows

    def visible(self, keys: Tensor, causal: bool, window: int, slides_on: bool) -> Tensor:
        """Which of the positions `keys` each query sees.

        The window of padding stays at the row's end, unless it `slides_on`.
        """
        if not causal:
            require(window < 0, "a local window needs causal attention")
            return keys < self.ends
        nexts = self.starts + arange(self.length).unsqueeze(1) + 1
        limits = nexts.minimum(self.ends)
        if window < 0:
            return keys < limits
        return (keys < limits) & (keys >= (nexts if slides_on else limits) - window)


def _heads(q: Tensor, pair: list[Tensor], heads: int, key_heads: int) -> list[Tensor]:
    if pair:
        return [split_heads(q, heads), *(split_heads(x, key_heads) for x in pair)]
    counts: list[Size] = [heads, key_heads, key_heads]
    return split_into(split_heads(q, sum(counts)), counts, 1)


def _coding(kind: Quantization, bits: int, scale: Tensor | None) -> Coding:
    if kind == "NONE":
        return Coding(0, None)
    require(bits > 0 and scale is not None, "a quantized cache needs a bit width and its scales")
    return Coding(bits, scale)


def _cached(
    past: Tensor | None, new: Tensor, step: _Step, window: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The entries to attend to, their positions, and the cache to give back.

    With a `window`, the cache keeps its size and drops old entries. Otherwise it grows as needed.
    """
    batch, _, length, _ = new.shape
    require(batch == step.ends.shape[0], "the queries and the keys differ in batch size")
    require((length == step.length) | (length == 0), "it needs a new key for each query, or none")
    if past is None:
        past = zeros(replaced(new.shape, 2, 0), new.dtype)
    slots = past.sizes(rank=4)[2]
    kept = step.starts
    if not same(length, step.length):  # with no new keys, the cache has the queries' own already
        kept = kept + (step.ends - kept) * select(length == 0, 1, 0)
    if window is None:
        cache = Cache(past, new, 0, kept)
        room, is_padded = maximum(step.total, slots), step.is_padded | (length != step.length)
        if whole := shortcuts().appended(past, new, kept, room, step.ends, is_padded):
            return whole[1].narrow(2, 0, step.total), arange(step.total), whole[0]
        present = cache.read(0, room, kept + length)
        return cache.read(0, step.total, step.ends), arange(step.total), present
    oldest = evicted(kept, slots, window)
    cache = Cache(past, new, oldest, kept)
    present = cache.read(evicted(step.ends, slots, window), slots, step.ends)
    return cache.read(oldest, slots + length, step.ends), oldest + arange(slots + length), present


def _bias_at(bias: Tensor, keys: Tensor, total: Size) -> Tensor:
    """The columns for the positions `keys`, which are a plain range unless the cache slides."""
    if keys.rank == 1:
        return bias.narrow(3, 0, total)
    shape = keys.shape[0], *bias.shape[1:3]
    columns = keys.minimum(bias.shape[3] - 1).expand(*shape, keys.shape[3])
    return bias.expand(*shape, bias.shape[3]).gather(columns, 3)


def _softmax(scores: Tensor, sink: Tensor | None) -> Tensor:
    """`sink` is one more logit for each head, which takes weight and gives nothing."""
    if sink is None:
        return scores.softmax()
    column = sink.along(1, 4).expand(*scores.shape[:3], 1)
    return cat([scores, column], 3).softmax().slice(3, 0, -1)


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
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    query_counts: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None,
    causal: bool = True,
    softcap: float = 0,
    local_window_size: int = -1,
    sliding_window_cache: bool = False,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_output: Literal[0, 1, 2] = 0,
    k_quant_type: Quantization = "NONE",
    v_quant_type: Quantization = "NONE",
    kv_cache_bit_width: Literal[0, 4, 8] = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None,
    k_norm_epsilon: float | None,
) -> list[Tensor]:
    q, k, v = _heads(q, both(k, v, "keys and values"), num_heads, kv_num_heads)
    step = _Step.of(q, last_positions, total, query_counts)
    if norms := both(q_norm, k_norm, "the weights of the two norms"):
        q = rms_norm(q, norms[0], epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
        k = rms_norm(k, norms[1], epsilon=k_norm_epsilon or qk_norm_epsilon)[0]
    if do_rotary:
        require(cos is not None and sin is not None, "do_rotary needs the cosine and sine tables")
        assert cos is not None and sin is not None
        at = step.positions(position_ids)
        q, k = (
            rotated(x, at.narrow(1, 0, x.shape[2]), cos, sin, rotary_interleaved) for x in (q, k)
        )

    window = local_window_size if sliding_window_cache else None
    k_coding = _coding(k_quant_type, kv_cache_bit_width, k_scale)
    v_coding = _coding(v_quant_type, kv_cache_bit_width, v_scale)
    k, keys, present_k = _cached(past_k, k_coding.encode(k), step, window)
    v, _, present_v = _cached(past_v, v_coding.encode(v), step, window)

    # onnxruntime has a kernel apart for the plain form. The two differ only on padding.
    plain = sink is None and not (softcap > 0 or qk_output or smooth_softmax == 1)
    scores = scaled_scores(q, k_coding.decode(k), scale)
    if softcap > 0:
        scores = (scores / softcap).tanh() * softcap
    visible = step.visible(keys, causal, local_window_size, slides_on=plain)
    addend = zeros((), q.dtype) if bias is None else _bias_at(bias, keys, total)
    # Not the lowest float: a bias may be that low, and what is hidden must still get no weight.
    addend = where(visible, addend, -math.inf)
    scores = scores + addend
    if sink is None and smooth_softmax == 1:
        sink = zeros((), q.dtype)
    weights = _softmax(scores, sink)
    y = weights @ shared(v_coding.decode(v), num_heads)
    if bias is not None or local_window_size >= 0:  # padding that sees no key gives 0, not NaN
        cut_off = dtypes.finite_range(q.dtype)[0] if plain else -math.inf
        y = where(addend.max(3, keep=True) <= cut_off, 0, y)
    outputs = [merge_heads(y), present_k, present_v]
    if qk_output and window is None:
        outputs.append(where(visible, scores, 0) if qk_output == 1 else weights)
    return outputs
