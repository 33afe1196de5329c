"""DequantizePacked: the GGUF block formats. Each decoder works on all blocks at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F16, F32, I8, I16, I32
from onnx_lower.dialects.errors import quoted
from onnx_lower.lowering import Tensor, aten, cat, constant, lowers, op, require, where

_IQ4_VALUES = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _as_half(bits: Tensor) -> Tensor:
    return op(aten.view_dtype, bits.to(I16), F16).to(F32)


def _fields(words: Tensor, bits: int, count: int, lanes: int = 1) -> Tensor:
    """The `count` fields of each word, lowest first; each run of `lanes` words goes together."""
    runs = words.unflatten(1, words.shape[1] // lanes, 1, lanes)
    shifts = constant([[bits * index] for index in range(count)], I32)
    fields: Tensor = (runs >> shifts) & (2**bits - 1)
    return fields.flatten(1)


class _Blocks:
    """[blocks, bytes]. Every method gives [blocks, n]."""

    def __init__(self, data: Tensor) -> None:
        self.data = data

    def bytes(self, start: int, count: int) -> Tensor:
        return self.data.narrow(1, start, count).to(I32)

    def signed(self, start: int, count: int) -> Tensor:
        return self.data.narrow(1, start, count).to(I8)

    def words(self, start: int, count: int = 1, size: int = 2) -> Tensor:
        parts = self.bytes(start, count * size).unflatten(1, count, size)
        return (parts << constant([8 * index for index in range(size)], I32)).sum(2)

    def half(self, start: int) -> Tensor:
        return _as_half(self.words(start))

    def bits(self, start: int, count: int, bits: int, lanes: int = 1) -> Tensor:
        return _fields(self.bytes(start, count), bits, 8 // bits, lanes)


def _grouped(values: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale covers an equal run of the values."""
    groups = scales.shape[1]
    y = scales.unsqueeze(2) * values.to(F32).unflatten(1, groups, values.shape[1] // groups)
    return (y if offsets is None else y - offsets.unsqueeze(2)).flatten(1)


def _table(values: Sequence[float], codes: Tensor) -> Tensor:
    return constant(values, F32).take(codes)


def _grid(name: str, codes: Tensor) -> Tensor:
    """The codebooks are data of the ONNX specification, which the onnx package ships."""
    from onnx.reference.ops._gguf_codebooks import CODEBOOKS

    width, values, bits, digits = CODEBOOKS[name]
    planes = np.unpackbits(np.frombuffer(bytes.fromhex(digits), np.uint8), bitorder="little")
    entries = planes.reshape(-1, width, bits) @ (1 << np.arange(bits))
    return constant(np.array(values)[entries], I8).take(codes).flatten(1).to(F32)


def _signs(codes: Tensor, parity: bool) -> Tensor:
    """Eight signs for each code. With `parity`, the eighth makes the number of minuses even."""
    patterns = [c | (c.bit_count() & 1) << 7 for c in range(128)] if parity else range(256)
    table = [[1 - 2 * (pattern >> bit & 1) for bit in range(8)] for pattern in patterns]
    return constant(table, I8).take(codes).flatten(1).to(F32)


def _q5(b: _Blocks, start: int) -> Tensor:
    return b.bits(start + 4, 16, 4, 16) | b.bits(start, 4, 1) << 4


def _q2_k(b: _Blocks) -> Tensor:
    scales, offsets = b.bits(0, 16, 4, 16).to(F32).chunks(2)
    return _grouped(b.bits(16, 64, 2, 32), b.half(80) * scales, b.half(82) * offsets)


def _q3_k(b: _Blocks) -> Tensor:
    scales = (b.bits(96, 8, 4, 8) | b.bits(104, 4, 2, 4) << 4) - 32
    values = b.bits(32, 64, 2, 32) + b.bits(0, 32, 1, 32) * 4 - 4
    return _grouped(values, b.half(108) * scales.to(F32))


def _with_six_bit_scales(b: _Blocks, values: Tensor) -> Tensor:
    scales, offsets = (
        cat([low & 63, high | low >> 6 << 4], 1).to(F32)
        for low, high in zip(b.bytes(4, 8).chunks(2), b.bits(12, 4, 4, 4).chunks(2))
    )
    return _grouped(values, b.half(0) * scales, b.half(2) * offsets)


def _q6_k(b: _Blocks) -> Tensor:
    values = (b.bits(0, 128, 4, 64) | b.bits(128, 64, 2, 32) << 4) - 32
    return _grouped(values, b.half(208) * b.signed(192, 16).to(F32))


def _iq_scales(b: _Blocks, codes: Tensor, factor: float) -> Tensor:
    return b.half(0) * (codes.to(F32) + 0.5) * factor


def _xxs(b: _Blocks, grid: Tensor, extras: Tensor, factor: float) -> Tensor:
    signs = _signs(_fields(extras, 7, 4), parity=True)
    return _grouped(grid, _iq_scales(b, (extras >> 28) & 15, factor)) * signs


def _iq2_xxs(b: _Blocks) -> Tensor:
    words = b.words(2, 16, 4)
    return _xxs(
        b,
        _grid("iq2xxs_grid", _fields(words.slice(1, step=2), 8, 4)),
        words.slice(1, 1, step=2),
        0.25,
    )


def _iq2_xs(b: _Blocks) -> Tensor:
    words, scales = b.words(2, 32), _iq_scales(b, b.bits(66, 8, 4), 0.25)
    return _grouped(_grid("iq2xs_grid", words & 511), scales) * _signs(words >> 9, parity=True)


def _iq2_s(b: _Blocks) -> Tensor:
    grid = _grid("iq2s_grid", b.bytes(2, 32) | b.bits(66, 8, 2) << 8)
    return _grouped(grid, _iq_scales(b, b.bits(74, 8, 4), 0.25)) * _signs(
        b.bytes(34, 32), parity=False
    )


def _iq3_s(b: _Blocks) -> Tensor:
    grid = _grid("iq3s_grid", b.bytes(2, 64) | b.bits(66, 8, 1) << 8)
    return _grouped(grid, b.half(0) * (b.bits(106, 4, 4) * 2 + 1).to(F32)) * _signs(
        b.bytes(74, 32), parity=False
    )


def _iq1(codes: Tensor, negative: Tensor, scale: Tensor, steps: Tensor) -> Tensor:
    shifted = _grouped(
        _grid("iq1s_grid", codes),
        constant(1, F32).expand(*negative.shape),
        negative.to(F32) / 4 - 0.125,
    )
    return _grouped(shifted, scale * (steps * 2 + 1).to(F32))


def _iq1_s(b: _Blocks) -> Tensor:
    high = b.words(34, 8)
    return _iq1(b.bytes(2, 32) | _fields(high, 3, 4) << 8, high >> 15, b.half(0), (high >> 12) & 7)


def _iq1_m(b: _Blocks) -> Tensor:
    high, words = b.bits(32, 16, 4), b.words(48, 4)
    scale = _as_half(((words >> 12) << constant([0, 4, 8, 12], I32)).sum(1, keep=True))
    return _iq1(b.bytes(0, 32) | (high & 7) << 8, high >> 3, scale, _fields(words, 3, 4))


def _iq4_xs(b: _Blocks) -> Tensor:
    scales = (b.bits(4, 4, 4) | b.bits(2, 2, 2) << 4) - 32
    return _grouped(_table(_IQ4_VALUES, b.bits(8, 128, 4, 16)), b.half(0) * scales.to(F32))


def _tq1_0(b: _Blocks) -> Tensor:
    planes = [
        (
            b.bytes(start, width).unsqueeze(1) * constant([[3**n] for n in range(count)], I32)
        ).flatten(1)
        for start, width, count in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
    ]
    return _grouped((((cat(planes, 1) & 255) * 3) >> 8) - 1, b.half(52))


def _fp4(b: _Blocks, groups: int, lanes: int, scale_of: Callable[[int], float]) -> Tensor:
    scales = _table([scale_of(code) for code in range(256)], b.bytes(0, groups))
    return _grouped(_table(_DOUBLED_FP4, b.bits(groups, groups * lanes, 4, lanes)), scales)


def _halved_e4m3(code: int) -> float:
    exponent, mantissa = code >> 3 & 15, code & 7
    return 0 if code == 127 else math.ldexp(mantissa + 8 * (exponent > 0), max(exponent, 1) - 11)


# Elements and bytes in a block, and the decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "q1_0": (128, 18, lambda b: where(b.bits(2, 16, 1) > 0, b.half(0), -b.half(0))),
    "q2_0": (64, 18, lambda b: _grouped(b.bits(2, 16, 2) - 1, b.half(0))),
    "q4_0": (32, 18, lambda b: _grouped(b.bits(2, 16, 4, 16) - 8, b.half(0))),
    "q4_1": (32, 20, lambda b: _grouped(b.bits(4, 16, 4, 16), b.half(0)) + b.half(2)),
    "q5_0": (32, 22, lambda b: _grouped(_q5(b, 2) - 16, b.half(0))),
    "q5_1": (32, 24, lambda b: _grouped(_q5(b, 4), b.half(0)) + b.half(2)),
    "q8_0": (32, 34, lambda b: _grouped(b.signed(2, 32), b.half(0))),
    "q8_1": (32, 36, lambda b: _grouped(b.signed(4, 32), b.half(0))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.bits(16, 128, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, b.bits(48, 128, 4, 32) | b.bits(16, 32, 1, 32) << 4),
    ),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (
        256,
        292,
        lambda b: _grouped(b.signed(4, 256), op(aten.view_dtype, b.words(0, 1, 4), F32)),
    ),
    "iq1_s": (256, 50, _iq1_s),
    "iq1_m": (256, 56, _iq1_m),
    "iq2_xxs": (256, 66, _iq2_xxs),
    "iq2_xs": (256, 74, _iq2_xs),
    "iq2_s": (256, 82, _iq2_s),
    "iq3_xxs": (
        256,
        98,
        lambda b: _xxs(b, _grid("iq3xxs_grid", b.bytes(2, 64)), b.words(66, 8, 4), 0.5),
    ),
    "iq3_s": (256, 110, _iq3_s),
    "iq4_nl": (32, 18, lambda b: _grouped(_table(_IQ4_VALUES, b.bits(2, 16, 4, 16)), b.half(0))),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _grouped(b.bits(0, 64, 2, 32) - 1, b.half(64))),
    "mxfp4": (32, 17, lambda b: _fp4(b, 1, 16, lambda code: math.ldexp(1, code - 128))),
    "nvfp4": (64, 36, lambda b: _fp4(b, 4, 8, _halved_e4m3)),
}


@lowers("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int) -> Tensor:
    family, _, name = format.partition(":")
    require(family == "gguf" and name in _FORMATS, f"unknown format {quoted(format)}")
    elements, size, decode = _FORMATS[name]
    require(
        len(shape) > 0 and min(shape) >= 0 and shape[-1] % elements == 0,
        "the rows are not whole blocks",
    )
    blocks = math.prod(shape) // elements
    require(x.sizes(rank=1)[0] == blocks * size, f"this shape takes {blocks * size} bytes")
    return decode(_Blocks(x.view(blocks, size))).view(*shape).to(dtypes.from_onnx(output_dtype))
