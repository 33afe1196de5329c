"""Sizes and conditions as host code."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from onnx_lower.dialects.names import Origin
from onnx_lower.dialects.sizes import Call, Expression, Symbol, Term, Truth
from onnx_lower.native.runtime.code import HostCode, Number, Op, computed, equal

_OPS = {
    "floordiv": Op.DIVIDE,
    "min": Op.MINIMUM,
    "max": Op.MAXIMUM,
    "select": Op.SELECT,
    "eq": Op.EQUAL,
    "ne": Op.EQUAL,
    "ge": Op.AT_LEAST,
    "and": Op.MINIMUM,
    "or": Op.MAXIMUM,
}


class Numbers:
    """Each is computed where it is first needed, once in each region."""

    def __init__(self, code: HostCode, of_symbol: Callable[[Symbol], Number]) -> None:
        self.code, self.of_symbol = code, of_symbol
        self.origin: Origin | None = None  # which a failure names

    def require(self, condition: Truth, message: str) -> None:
        holds = self.of(condition)
        if (isinstance(holds, int) and holds) or (Op.CHECK, holds) in self.code.known:
            return
        self.code.known[Op.CHECK, holds] = None
        text = f"{self.origin}: {message}" if self.origin else message
        self.code.emit(Op.CHECK, 0, holds, self.code.text(text))

    def of(self, size: Any, is_needed: bool = True) -> Number:
        """One that a choice may pass over is not needed, and so may divide by zero."""
        if not isinstance(size, Expression):
            return int(size)
        key = type(size), size.key, is_needed
        if key not in self.code.known:
            self.code.known[key] = self._computed(size, is_needed)
        found: Number = self.code.known[key]
        return found

    def _computed(self, size: Any, is_needed: bool) -> Number:
        if isinstance(size, Symbol):
            return self.of_symbol(size)
        if isinstance(size, Term):
            total: Number = size.parts.get((), 0)
            for atoms, factor in size.parts.items():
                if atoms:
                    factors = (self.of(atom, is_needed) for atom in atoms)
                    total = computed(
                        Op.TIMES_PLUS, reduce(lambda a, b: a * b, factors), factor, total
                    )
            return total
        name = size.function if isinstance(size, Call) else size.relation
        chooses = name in ("select", "and", "or")
        operands = [self.of(arg, is_needed and not chooses) for arg in size.args]
        if name == "floordiv" and is_needed:
            self.require(size.args[1] != 0, "integer division by zero")
        result = computed(_OPS[name], *operands)
        return equal(result, 0) if name == "ne" else result
