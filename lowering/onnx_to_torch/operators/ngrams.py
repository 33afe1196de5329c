"""TfIdfVectorizer, which counts the n-grams of a pool in rows of strings or integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnx_lower.dialects.dtypes import F32, I64, STRING, Array
from onnx_lower.dialects.sizes import minimum
from onnx_lower.lowering import Tensor, arange, cat, constant, full, lowers, require, zeros
from onnx_lower.lowering.onnx_to_torch.operators._lookup import lookup
from onnx_lower.lowering.onnx_to_torch.operators._predictions import as_rows
from onnx_lower.lowering.onnx_to_torch.operators.indexing import scatter


def _grams_by_size(pool: Array, starts: Sequence[int]) -> list[Array]:
    """A matrix for the 1-grams, one for the 2-grams, and so on."""
    ends = [*starts[1:], len(pool)]
    matrices = []
    for size, (start, end) in enumerate(zip(starts, ends), 1):
        whole = 0 <= start <= end <= len(pool) and (end - start) % size == 0
        require(whole, f"ngram_counts does not mark off whole {size}-grams in the pool")
        matrices.append(pool[start:end].reshape(-1, size))
    return matrices


def _matches(
    tokens: Tensor, grams: Array, max_skip_count: int, unknown: int
) -> tuple[Tensor, Array]:
    """Numbers the n-grams at each place and spacing, and `grams`, alike where they match.

    No token is above `unknown`. Prefixes are numbered afresh as they grow, so nothing overflows.
    """
    batch, length = tokens.shape
    if grams.shape[1] == 1:
        return tokens, grams[:, 0]
    gaps = arange(minimum(max_skip_count, length) + 1).unsqueeze(1) + 1  # wider ones find nothing
    padded = cat([tokens, full([batch, 1], unknown, I64)], 1)
    found, numbers = tokens.unsqueeze(1), grams[:, 0]
    for at in range(1, grams.shape[1]):
        following = padded.take((arange(length) + gaps * at).minimum(length), 1)
        keys, numbers = np.unique(numbers * (unknown + 1) + grams[:, at], return_inverse=True)
        found = lookup(found * (unknown + 1) + following, keys)
    return found.flatten(1), numbers


@lowers("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    require(0 < min_gram_length <= max_gram_length, "the range of n-gram lengths is empty")
    require(max_skip_count >= 0, "max_skip_count cannot be negative")
    require(min(ngram_indexes, default=-1) >= 0, "ngram_indexes is empty or has a negative value")
    require(len(weights) in (0, len(ngram_indexes)), "it needs one weight for each n-gram")
    dtype = STRING if x.dtype == STRING else I64
    items = np.array(pool_strings if dtype == STRING else pool_int64s, dtype)
    require(len(items) > 0, "it needs a pool of the input's type")
    vocabulary, pool = np.unique(items, return_inverse=True)
    all_grams = _grams_by_size(pool, ngram_counts)
    require(sum(map(len, all_grams)) <= len(ngram_indexes), "it needs an index for each n-gram")
    tokens = lookup(as_rows(x).to(dtype), vocabulary)

    # Weights follow the pool's order. They scale whole columns, unless n-grams that share a column
    # differ in weight; then each is added as it is found.
    columns, width = np.array(ngram_indexes), max(ngram_indexes) + 1
    gram_weights = np.array(weights if weights and mode != "TF" else [1] * len(columns), F32)
    column_weights = np.ones(width, F32)
    column_weights[columns] = gram_weights
    adds_weights = mode == "TFIDF" and (column_weights[columns] != gram_weights).any()

    # One more column, and one more n-gram, take all that is not in the pool.
    counts, first = zeros([tokens.shape[0], width + 1], F32), 0
    for size, grams in enumerate(all_grams, 1):
        if len(grams) and min_gram_length <= size <= max_gram_length:
            found, numbers = _matches(tokens, grams, max_skip_count, len(vocabulary))
            gram_of = np.full(max(len(vocabulary), len(grams)) + 1, len(columns))
            gram_of[numbers] = first + np.arange(len(grams))
            places = constant(np.append(columns, width)[gram_of], I64).take(found)
            amounts = full(found.shape, 1, F32)
            if adds_weights:
                amounts = constant(np.append(gram_weights, 0)[gram_of], F32).take(found)
            counts = scatter(counts, 1, places, amounts, "add")
        first += len(grams)
    y = counts.narrow(1, 0, width).view(*x.shape[:-1], width)
    y = y.minimum(1) if mode == "IDF" else y
    return y if adds_weights or (column_weights == 1).all() else y * constant(column_weights, F32)
