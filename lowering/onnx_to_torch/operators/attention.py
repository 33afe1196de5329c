"""Attention operators outside the default domain. ONNX's own comes from its function body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.sizes import same, select
from onnx_lower.lowering import (
    Invalid,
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
from onnx_lower.lowering.onnx_to_torch.operators.slicing import split_into

MICROSOFT = "com.microsoft"


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """[batch, length, heads * size] to [batch, heads, length, size]"""
    hidden = x.sizes(rank=3)[2]
    require(heads > 0 and hidden % heads == 0, "the number of heads must divide the hidden size")
    return x.unflatten(2, heads, hidden // heads).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def shared(x: Tensor, heads: Size) -> Tensor:
    """Keys or values, repeated for each of the query heads that share them."""
    batch, own, length, size = x.sizes(rank=4)
    require(heads % own == 0, "the key heads must divide the query heads")
    return (
        x.unsqueeze(2)
        .expand(batch, own, heads // own, length, size)
        .view(batch, heads, length, size)
    )


def scaled_scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    factor = constant(scale, q.dtype) if scale else 1 / constant(q.sizes(rank=4)[3], q.dtype).sqrt()
    return (q @ shared(k, q.shape[1]).transpose()) * factor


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
    scores = scaled_scores(q.to(wide), k.to(wide), scale).to(
        dtypes.from_onnx(softmax_precision) if softmax_precision else wide
    )
    weights = (score_mod(scores)[0] if score_mod else scores).softmax()
    weights = prob_mod(weights)[0] if prob_mod else weights
    y: Tensor = weights.to(wide) @ shared(v.to(wide), q.shape[1])
    return y.to(q.dtype)


def _visible_keys(mask: Tensor, batch: Size, total: Size) -> Tensor:
    """From any of onnxruntime's key masks, to bools that broadcast against the scores."""
    if mask.rank > 3:
        raise Unsupported("a mask of rank 4 is not supported")
    if mask.rank != 1:
        return (mask.unsqueeze(1) if mask.rank == 2 else mask).unsqueeze(1) > 0
    # Where each row's keys end; then where they start, or offsets that only GPU kernels use.
    count = mask.numel
    if same(count, batch):
        return arange(total) < mask.to(I64).view(batch, 1, 1, 1)
    fits = (count == batch) | (count == 2 * batch) | (count == 3 * batch + 2)
    require(fits, "the mask's length does not fit the batch")
    bounds = mask.to(I64).pad([(0, batch)]).narrow(0, 0, 2 * batch).view(2, batch, 1, 1, 1)
    starts = bounds.at(0, 1) * select(count == 2 * batch, 1, 0)
    return (arange(total) < bounds.at(0, 0)) & (arange(total) >= starts)


@dataclass
class Attender:
    """What Attention, QAttention and MultiHeadAttention share. The fields are their attributes."""

    num_heads: int
    scale: float | None
    mask_filter_value: float
    unidirectional: bool

    def __call__(
        self,
        heads: Sequence[Tensor],
        past: Sequence[Tensor],
        mask: Tensor | None,
        bias: Tensor | None,
    ) -> list[Tensor]:
        """The output, all the keys, all the values, and the scores."""
        q, k, v = heads
        seen: Size = 0
        if past:
            seen = past[0].sizes(rank=4)[2]
            k = cat([past[0], k], 2)
            v = cat([past[1], v], 2)
        batch, _, length, _ = q.shape
        total = k.shape[2]
        penalty = nothing = zeros((), q.dtype)
        if mask is not None:
            penalty = where(_visible_keys(mask, batch, total), nothing, self.mask_filter_value)
        if self.unidirectional:
            # As in onnxruntime, with more or fewer new keys than queries: the first query stands
            # right after the past, and the last one sees every key.
            queries = arange(length).unsqueeze(1)
            future = arange(total) > queries + seen
            if not same(total, seen + length):
                future = future & (queries < length - 1)
            penalty = where(future, dtypes.finite_range(q.dtype)[0], penalty)
        if bias is not None:
            penalty = bias if penalty is nothing else penalty + bias
        scores = scaled_scores(q, k, self.scale)
        if penalty is not nothing:
            scores = scores + penalty
        return [merge_heads(scores.softmax() @ v), k, v, scores]

    def packed(
        self,
        parts: Sequence[Tensor],
        past: Tensor | None,
        mask: Tensor | None,
        bias: Tensor | None,
        output_count: int,
    ) -> list[Tensor]:
        """For the operators that keep their keys and values in one tensor."""
        heads = [split_heads(part, self.num_heads) for part in parts]
        pair = [] if past is None else [past.at(0, 0), past.at(0, 1)]
        y, k, v, _ = self(heads, pair, mask, bias)
        return [y, stack([k, v], 0)] if output_count > 1 else [y]


def require_unset(**attributes: int) -> None:
    """Attributes for features that are not lowered pass only at 0."""
    for name, value in attributes.items():
        if value:
            raise Unsupported(f"the attribute {quoted(name)} is not supported")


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
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> list[Tensor]:
    require_unset(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = x @ weights if bias is None else x @ weights + bias
    sizes: list[Size] = list(qkv_hidden_sizes)
    parts = split_into(projected, sizes, 2) if sizes else projected.chunks(3)
    attender = Attender(num_heads, scale, mask_filter_value, unidirectional)
    return attender.packed(parts, past, mask, attention_bias, output_count)


def both(first: Tensor | None, second: Tensor | None, what: str) -> list[Tensor]:
    """Two optional inputs that go together: both, or an empty list."""
    given = [x for x in (first, second) if x is not None]
    require(len(given) != 1, f"{what} go together")
    return given


def _unpacked(q: Tensor, k: Tensor | None, v: Tensor | None) -> list[Tensor]:
    """A packed input is [batch, length, heads, 2 or 3, size]."""
    if k is None:
        return [part.flatten(2) for part in q.chunks(3, 3)]
    if v is not None:
        return [q, k, v]
    if k.rank != 5:
        raise Invalid("a key without a value must hold both")
    return [q, *(part.flatten(2) for part in k.chunks(2, 3))]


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
    q, k, v = _unpacked(q, k, v)
    if bias is not None:
        hidden = q.shape[2]
        q = q + bias.slice(0, 0, hidden)
        if k.rank == 3:  # keys that come in heads are cached ones, which have their bias
            k = k + bias.slice(0, hidden, 2 * hidden)
            v = v + bias.slice(0, 2 * hidden)
    heads = [x if x.rank == 4 else split_heads(x, num_heads) for x in (q, k, v)]
    past = both(past_k, past_v, "past keys and past values")
    attender = Attender(num_heads, scale, mask_filter_value, unidirectional)
    return attender(heads, past, mask, attention_bias)
