"""One-line descriptions of values and timings, as the commands print them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.errors import quoted

_SHOWN = 6


def shape_of(value: Any) -> str:
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if isinstance(value, dict):
        return f"map of {len(value)}"
    if value is None:
        return "empty optional"
    return f"{dtypes.name_of(value.dtype)}{list(value.shape)}"


def _word(item: object) -> str:
    if isinstance(item, str):
        return quoted(item)
    return f"{item:.6g}" if isinstance(item, float | complex) else str(item)


def describe(value: Any) -> str:
    if isinstance(value, dict):
        words = [f"{_word(key)}: {_word(item)}" for key, item in list(value.items())[:_SHOWN]]
        return f"{shape_of(value)} {{{', '.join(words + ['...'] * (len(value) > _SHOWN))}}}"
    if not isinstance(value, np.ndarray):
        return "\n  ".join([shape_of(value), *map(describe, (value or [])[:_SHOWN])])
    kind, values = dtypes.kind(value.dtype), dtypes.widened(value).reshape(-1)
    words = list(map(_word, values[:_SHOWN].tolist()))
    text = f"{shape_of(value)} [{', '.join(words + ['...'] * (values.size > _SHOWN))}]"
    if kind in "sc" or values.size <= _SHOWN:
        return text
    finite = values[np.isfinite(values)]
    if finite.size:
        text += (
            f" min {finite.min() + 0:.6g}, max {finite.max() + 0:.6g}, mean "
            f"{finite.mean(dtype=float):.6g}"
        )
    return text + (f", {values.size - finite.size} not finite" if finite.size < values.size else "")


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """At least three calls, and as many as fit."""
    times, deadline = list[float](), time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def describe_times(times: list[float]) -> str:
    return (
        f"median {statistics.median(times) * 1e3:.3f} ms, best {min(times) * 1e3:.3f} ms, of "
        f"{len(times)} runs"
    )
