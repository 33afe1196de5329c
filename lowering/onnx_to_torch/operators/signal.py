"""Fourier transforms and filter banks. The windows come from ONNX's function bodies."""

from __future__ import annotations

from functools import partial

from onnx_lower.dialects import dtypes
from onnx_lower.lowering import (
    Size,
    Tensor,
    arange,
    aten,
    cat,
    lowers,
    op,
    require,
    switch,
    where,
)
from onnx_lower.lowering.onnx_to_torch.operators._axes import checked_axis
from onnx_lower.lowering.passes.decompositions.fourier import MAX_MATRIX, by_matrix, conjugate


def _fitted(x: Tensor, length: Size) -> Tensor:
    """[..., n, 1 or 2] cut or padded with zeros to [..., length, 2]."""
    x = x.slice(-2, 0, length)
    x = x.pad([(0, length - x.shape[-2]), (0, 2 - x.shape[-1])])
    return x.view(*x.shape[:-2], length, 2)


def _transform(x: Tensor, length: Size) -> Tensor:
    if isinstance(length, int) and length <= MAX_MATRIX:  # which every back end can compile
        return by_matrix(_fitted(x, length).to(dtypes.F64)).to(x.dtype)
    spectrum = op(aten.fft, op(aten.view_as_complex, _fitted(x, length)), None, x.rank - 2)
    return op(aten.view_as_real, spectrum)


def _dft(x: Tensor, length: Size | None, inverse: bool, onesided: bool, axis: int) -> Tensor:
    x = x.move_axis(axis, -2)
    if length is None:
        length = 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]
    require(length > 0, "the length must be positive")
    if not inverse:
        y = _transform(x, length)
        return (y.narrow(-2, 0, length // 2 + 1) if onesided else y).move_axis(-2, axis)
    x = _fitted(x, length // 2 + 1 if onesided else length)
    if onesided:
        x = cat([x, conjugate(x.slice(-2, 1, (length + 1) // 2).flip(-2))], -2)
    y = conjugate(_transform(conjugate(x), length)) / length
    return (y.slice(-1, 0, 1) if onesided else y).move_axis(-2, axis)


def _check_signal(x: Tensor) -> None:
    require(
        x.rank >= 2 and (x.shape[-1] == 1) | (x.shape[-1] == 2),
        "the last axis must have size 1 or 2",
    )


@lowers("DFT", widen=True)
def dft(
    x: Tensor, length: Size | None, axis: Size = -2, *, inverse: bool, onesided: bool
) -> Tensor:
    _check_signal(x)
    axis = checked_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts")
    return switch(axis, x.rank - 1, partial(_dft, x, length, inverse, onesided))


@lowers("STFT", widen=True)
def stft(
    signal: Tensor, step: Size, window: Tensor | None, length: Size | None, *, onesided: bool
) -> Tensor:
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    _check_signal(signal)
    samples = signal.sizes(rank=3)[1]
    length = (samples if window is None else window.numel) if length is None else length
    require(
        (step > 0) & (length <= samples),
        "the step must be positive and a frame must fit the signal",
    )
    frames = signal.take(
        arange((samples - length) // step + 1).unsqueeze(1) * step + arange(length), 1
    )
    if window is not None:
        require(window.numel == length, "the window must be as long as a frame")
        frames = frames * window.view(length, 1)
    return _dft(frames, length, False, onesided, 2)


@lowers("MelWeightMatrix")
def mel_weight_matrix(
    bins: Size, length: Size, rate: Size, lowest: Tensor, highest: Tensor, *, output_datatype: int
) -> Tensor:
    low, high = ((hertz.view().to(dtypes.F64) / 700).log1p() for hertz in (lowest, highest))
    hertz = (arange(bins + 2, dtypes.F64) * ((high - low) / (bins + 2)) + low).expm1() * 700
    edges = (hertz * (length + 1) / rate).floor()
    left, centre, right = (edges.narrow(0, start, bins) for start in range(3))
    at = arange(length // 2 + 1, dtypes.F64).unsqueeze(1)
    slope = where(at < centre, (at - left) / (centre - left), (right - at) / (right - centre))
    return where(at.eq(centre), 1, slope.relu()).to(dtypes.from_onnx(output_datatype))
