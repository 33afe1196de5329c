"""One thread compiles at a time, without the garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from onnx_lower import COMPILER_LOCK
from onnx_lower.dialects.errors import Error


@contextmanager
def compiling() -> Iterator[None]:
    """Pauses the garbage collector, whose scans of a growing module take quadratic time."""
    with COMPILER_LOCK:
        enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        except RecursionError:
            raise Error("the model nests too deeply") from None
        except MemoryError:
            raise Error("there is not enough memory for this model") from None
        finally:
            if enabled:
                gc.enable()
