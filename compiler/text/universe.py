"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point. All of it loads lazily."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xdsl.ir import Dialect
    from xdsl.passes import ModulePass

PASS_NAMES = (
    "convert-onnx-to-torch",
    "torch-simplify",
    "fold-batch-norm",
    "recognise-whole-ops",
    "fuse-quantization",
    "decompose-norms",
    "decompose-whole-ops",
    "legalize-for-torch-mlir",
    "decompose-ops",
    "convert-torch-to-linalg",
)


def _onnx() -> Dialect:
    from onnx_lower.dialects.onnx.ops import dialect

    return dialect()


def _torch() -> Dialect:
    from onnx_lower.dialects.torch.dialect import TORCH

    return TORCH


def _pass(name: str) -> type[ModulePass]:
    from onnx_lower.text.passes import PASSES

    return PASSES[name]


DIALECTS: dict[str, Callable[[], Dialect]] = {"onnx": _onnx, "torch": _torch}


def __getattr__(name: str) -> Any:
    if name != "UNIVERSE":
        raise AttributeError(name)
    from xdsl.universe import Universe

    return Universe(all_dialects=DIALECTS, all_passes={n: partial(_pass, n) for n in PASS_NAMES})
