"""What a program was compiled from, kept so that it can be compiled again or pickled."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from onnx_lower.data.files import Ledger
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.literals import Literal, WeightNames
from onnx_lower.dialects.plain_attributes import values_of
from onnx_lower.running.locking import compiling

_WORTH_FREEING = 1 << 23  # bytes of weights


def _weight_bytes(module: ModuleOp) -> int:
    return sum(
        value.array.nbytes
        for op in module.walk()
        for value in values_of(op.attributes or op.properties).values()
        if isinstance(value, Literal) and value.array is not None
    )


class Source:
    """With `rereads`, a large module is not kept, as the engine has its own copy of each weight."""

    def __init__(self, read: Callable[[], ModuleOp], rereads: bool) -> None:
        with Ledger().open() as self._files:
            self._module: ModuleOp | None = read()
        self._read = read if rereads and _weight_bytes(self._module) > _WORTH_FREEING else None

    def module(self) -> ModuleOp:
        if self._module is None:
            assert self._read is not None
            self._files.require_unchanged()
            self._module = self._read()
        return self._module

    def release(self) -> None:
        if self._read is not None:
            self._module = None
            gc.collect()  # a module is full of cycles

    def __reduce__(self) -> tuple[Any, ...]:
        from onnx_lower.text.printing import module_text

        with compiling():
            weights = WeightNames()
            text = module_text(self.module(), weights)
            self.release()
        return _unpickled, (text, weights.arrays)


def _unpickled(text: bytes, weights: Mapping[str, Array]) -> Source:
    with compiling():
        from onnx_lower.text.parsing import parse_module

        return Source(partial(parse_module, text, "pickle", Path(), weights=weights), False)
