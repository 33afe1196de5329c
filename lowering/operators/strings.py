"""Operators on text and encoded images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnx_lower.dialects.dtypes import F32, I64, STRING
from onnx_lower.dialects.sizes import maximum, product
from onnx_lower.lowering import Tensor, cat, constant, full, lowers, op, require, zeros
from onnx_lower.lowering.broadcasting import broadcast
from onnx_lower.lowering.context import current
from onnx_lower.lowering.operators.indexing import scatter, true_positions


@lowers("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return op("onnx_lower.string_concat", *broadcast(a, b))


@lowers("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    return list(current().op("onnx_lower.string_split", x, delimiter, maxsplit))


@lowers("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    return op("onnx_lower.regex_match", x, pattern)


@lowers("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"],
    is_case_sensitive: bool,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Tensor:
    require(x.rank == 1 or (x.rank == 2 and x.shape[0] == 1), "the input must be [C] or [1, C]")
    words, stops = x.flatten(), constant(stopwords, STRING)
    compared = (
        (words, stops)
        if is_case_sensitive
        else (op("onnx_lower.string_case", t, False) for t in (words, stops))
    )
    words = words.take(true_positions(op("onnx_lower.lookup", *compared).eq(len(stopwords))))
    if case_change_action != "NONE":
        words = op("onnx_lower.string_case", words, case_change_action == "UPPER")
    words = cat([words, constant([""], STRING)], 0).slice(0, 0, maximum(words.numel, 1))
    return words.along(-1, x.rank)


def _ngram_outputs(
    tokens: Tensor, grams: np.ndarray, targets: Sequence[int], gap: int, base: int, none: int
) -> Tensor:
    """The output column of each n-gram, or `none`. Prefixes are numbered as they grow."""
    size = grams.shape[1]
    count = maximum(tokens.shape[1] - (size - 1) * gap, 0)
    found, prefixes = zeros((), I64), np.zeros(len(grams), I64)
    for at in range(size):
        keys, prefixes = np.unique(prefixes * base + grams[:, at], return_inverse=True)
        found = op(
            "onnx_lower.lookup",
            found * base + tokens.slice(1, at * gap).narrow(1, 0, count),
            constant(keys, I64),
        )
    columns = np.full(len(keys) + 1, none)
    columns[prefixes] = targets
    return constant(columns, I64).take(found)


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
    require(x.rank in (1, 2), "the input must be [C] or [N, C]")
    dtype, width = STRING if x.dtype == STRING else I64, max(ngram_indexes) + 1
    vocabulary, pool = np.unique(np.array(pool_strings or pool_int64s, dtype), return_inverse=True)
    rows = x.to(dtype).view(product(x.shape[:-1]), x.shape[-1])
    tokens = op("onnx_lower.lookup", rows, constant(vocabulary, dtype))
    counts, first = zeros([rows.shape[0], width + 1], F32), 0
    for size, (start, end) in enumerate(zip(ngram_counts, [*ngram_counts[1:], len(pool)]), 1):
        grams = pool[start:end].reshape(-1, size)
        targets, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        wanted = len(grams) and min_gram_length <= size <= max_gram_length
        for gap in range(1, 2 + max_skip_count * (size > 1)) if wanted else ():
            columns = _ngram_outputs(tokens, grams, targets, gap, len(vocabulary) + 1, width)
            counts = scatter(counts, 1, columns, full(columns.shape, 1, F32), "add")
    y = counts.narrow(1, 0, width).view(*x.shape[:-1], width)
    y = y.minimum(1) if mode == "IDF" else y
    return y * constant(weights, F32) if weights and mode != "TF" else y


@lowers("ImageDecoder")
def image_decoder(data: Tensor, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Tensor:
    image = op("onnx_lower.decode_image", data, pixel_format == "Grayscale")
    return image.flip(2) if pixel_format == "BGR" else image
