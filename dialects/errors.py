"""The exceptions that onnx-lower raises on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """Base of all that onnx-lower raises on purpose."""


class Invalid(Error):
    """Operands or attributes break an operator's rules. Whoever knows the node names it."""


class Unsupported(Error):
    """Valid input that onnx-lower cannot express."""


class MissingPackage(Error):
    """An optional dependency is needed. The message says how to install it."""


class LoweringError(Error):
    """Lists every node that could not be lowered."""

    def __init__(self, problems: Sequence[str]) -> None:
        count = f"{len(problems)} nodes" if len(problems) > 1 else "1 node"
        super().__init__("\n  ".join([f"cannot lower {count}:", *problems]))
        self.problems = list(problems)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoweringError, (self.problems,), vars(self)


def quoted(name: str) -> str:
    """A name from a model, made safe for one line of a terminal."""
    escaped = (c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)
    return f'"{"".join(escaped)}"'


class RunError(Error):
    """Data was wrong at run time. It names the ONNX node that found out."""

    @staticmethod
    def at(origin: object, cause: object) -> RunError:
        reason = "integer division by zero" if isinstance(cause, ZeroDivisionError) else cause
        return RunError(f"{origin}: {reason}" if origin else str(reason))
