"""The references, behind the one call that systems have too: a model and feeds give outputs."""

from __future__ import annotations

import importlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx_lower.dialects.errors import Error, MissingPackage

Feeds: TypeAlias = Mapping[str, Any]
Runner: TypeAlias = Callable[[onnx.ModelProto, Feeds], list[Any]]

_INSTALL = {
    "onnxruntime": ("onnxruntime", "check"),
    "iree": ("iree-base-compiler iree-base-runtime", "iree"),
    "jax": ("jax", "xla"),
    "jaxlib": ("jax", "xla"),
}


def imported(name: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return importlib.import_module(name)
    except ImportError:
        packages, extra = _INSTALL[name.partition(".")[0]]
        raise MissingPackage(
            f"this needs a package: pip install {packages} (the extra onnx-lower[{extra}])"
        ) from None


@contextmanager
def failures_of(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except Error:
        raise
    except Exception as error:  # other projects raise all sorts
        lines = [line for line in str(error).splitlines() if "error:" in line.lower()] or [
            str(error)
        ]
        raise Error(f"{name} could not run the model: {lines[0][:400]}") from error


def save_model(model: onnx.ModelProto, folder: Path) -> Path:
    """Weights go in a file of their own where protobuf could not hold them."""
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > 1 << 30
    if large:
        model, original = onnx.ModelProto(), model
        model.CopyFrom(original)
    onnx.save(model, folder / "model.onnx", save_as_external_data=large, location="weights.bin")
    return folder / "model.onnx"


def _onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    runtime = imported("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = (
        runtime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        4,
    )
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with failures_of("onnxruntime"), tempfile.TemporaryDirectory() as scratch:
        session = runtime.InferenceSession(
            save_model(model, Path(scratch)), options, ["CPUExecutionProvider"]
        )
        return list(session.run(None, dict(feeds)))


def _onnx_reference(model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with failures_of("onnx.reference"):
        results: Any = ReferenceEvaluator(model).run(None, dict(feeds))
    return [y if y is None or isinstance(y, list) else np.asarray(y) for y in results]


REFERENCES: dict[str, Runner] = {"onnxruntime": _onnxruntime, "onnx.reference": _onnx_reference}
