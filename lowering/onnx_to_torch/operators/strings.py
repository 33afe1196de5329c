"""Operators on text and encoded images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from onnx_lower.dialects.dtypes import STRING
from onnx_lower.dialects.sizes import maximum
from onnx_lower.dialects.torch.strings import check_pattern
from onnx_lower.lowering import Tensor, aten, cat, constant, lowers, op, require, zeros
from onnx_lower.lowering.ir.broadcasting import broadcast
from onnx_lower.lowering.ir.context import results_of
from onnx_lower.lowering.onnx_to_torch.operators.indexing import true_positions


@lowers("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return op(aten.string_concat, *broadcast(a, b))


@lowers("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    return list(results_of(aten.string_split, x, delimiter, maxsplit))


@lowers("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    return op(aten.regex_match, x, pattern)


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
    if stopwords:
        pair = (t if is_case_sensitive else op(aten.string_case, t, False) for t in (words, stops))
        words = words.take(true_positions(op(aten.lookup, *pair).eq(len(stopwords))))
    if case_change_action != "NONE":
        words = op(aten.string_case, words, case_change_action == "UPPER")
    words = cat([words, constant([""], STRING)], 0).slice(0, 0, maximum(words.numel, 1))
    return words.along(-1, x.rank)


@lowers("Tokenizer", domain="com.microsoft")
def tokenizer(
    x: Tensor,
    *,
    mark: bool,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    require(x.rank in (1, 2), "the input must be [C] or [N, C]")
    require(bool(separators or tokenexp), "it needs separators or a tokenexp")
    require(mincharnum > 0, "mincharnum must be positive")
    expressions = list(separators) or [tokenexp]
    if expressions == ([""] if separators else ["."]):
        require(mincharnum == 1, "mincharnum must be 1 where each character is a token")
        expressions = []
    for expression in expressions:
        check_pattern(expression)
    if 0 in x.static_shape:  # then no axis is added
        return zeros([*x.shape[:-1], 0], STRING)
    options = bool(separators), mincharnum, mark, pad_value
    return op(aten.tokenize, x, constant(expressions, STRING), *options)


@lowers("ImageDecoder")
def image_decoder(data: Tensor, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Tensor:
    image = op(aten.decode_image, data, pixel_format == "Grayscale")
    return image.flip(2) if pixel_format == "BGR" else image
