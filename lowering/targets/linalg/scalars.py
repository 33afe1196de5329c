"""Writes scalars: sizes as `index` arithmetic, and elements with `arith` and `math`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BOOL, F16, F32, I32, I64, U64, DType
from onnx_lower.dialects.sizes import Call, Condition, Size, Symbol, Term, Truth, bounds
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.dialects.types import BOOLEAN
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.targets.linalg.arithmetic import SPELLINGS
from onnx_lower.lowering.targets.text import TextWriter

_TEXTS = {(op, kind): text for op, kinds, text in SPELLINGS for kind in kinds}
_ON_SIZES = {
    "min": "arith.minsi",
    "max": "arith.maxsi",
    "eq": "arith.cmpi eq,",
    "ne": "arith.cmpi ne,",
    "ge": "arith.cmpi sge,",
}
_SHIFTS = aten.bitwise_left_shift, aten.bitwise_right_shift


class ScalarWriter(TextWriter):
    _is_speculative = False  # while both sides of a select are worked out

    # Sizes.

    def on_sizes(self, op: str, *names: str) -> str:
        return self.pure(f"{op} {', '.join(names)} : index")

    def size(self, size: Size | Symbol | Call) -> str:
        if isinstance(size, int):
            return self.constant(f"arith.constant {size} : index", f"%c{size}".replace("-", "_"))
        if size.key not in self.shared:
            name = self._polynomial(size) if isinstance(size, Term) else self._atom(size)
            self.shared[size.key] = name
        return self.shared[size.key]

    def _polynomial(self, size: Term) -> str:
        total = ""
        for monomial, factor in sorted(size.parts.items(), key=lambda part: part[1] < 0):
            subtracts = bool(total) and factor < 0
            scale = -factor if subtracts else factor
            factors: list[Any] = [*monomial, *([scale] if scale != 1 or not monomial else [])]
            part, *others = map(self.size, factors)
            for other in others:
                part = self.on_sizes("arith.muli", part, other)
            total = total and self.on_sizes(
                "arith.subi" if subtracts else "arith.addi", total, part
            )
            total = total or part
        return total

    def _atom(self, atom: Symbol | Call) -> str:
        if isinstance(atom, Symbol):
            source = self.name(atom.source)
            if atom.axis is not None:
                of = self.type_of(atom.source)
                return self.pure(f"tensor.dim {source}, {self.size(atom.axis)} : {of}")
            if atom.source.type != BOOLEAN:
                return source
            return self._selected_size(source, self.size(1), self.size(0))
        if atom.function == "select":
            condition = self.truth(atom.args[0])
            outer, self._is_speculative = self._is_speculative, True
            sides = list(map(self.size, atom.args[1:]))
            self._is_speculative = outer
            return self._selected_size(condition, *sides)
        if atom.function == "floordiv":
            return self._quotient(*atom.args)
        return self.on_sizes(_ON_SIZES[atom.function], *map(self.size, atom.args))

    def _selected_size(self, condition: str, yes: str, no: str) -> str:
        """In i64, as MLIR's analysis of bounds takes exponential time on selects of indices."""
        return self.as_index(
            self.selected(condition, self.as_element(yes), self.as_element(no), I64)
        )

    def _quotient(self, dividend: Size, divisor: Size) -> str:
        by = self.size(divisor)
        if isinstance(is_usable := divisor != 0, Condition):
            if not self._is_speculative:
                self.require(is_usable, '"integer division by zero"')
            by = self._selected_size(self.truth(is_usable), by, self.size(1))
        is_natural = min(bounds(dividend)[0], bounds(divisor)[0]) >= 0
        op = "arith.divsi" if is_natural else "arith.floordivsi"
        return self.on_sizes(op, self.size(dividend), by)

    def truth(self, condition: Truth) -> str:
        if not isinstance(condition, Condition):
            return self.number(condition, BOOL)
        left, right = condition.args
        if condition.relation in ("and", "or"):
            sides = f"{self.truth(left)}, {self.truth(right)}"
            return self.pure(f"arith.{condition.relation}i {sides} : i1")
        flag = left.atom if isinstance(left, Term) and str(right) == "0" else None
        if condition.relation == "ne" and isinstance(flag, Symbol) and flag.source.type == BOOLEAN:
            return self.name(flag.source)
        return self.on_sizes(_ON_SIZES[condition.relation], self.size(left), self.size(right))

    def require(self, condition: Truth, message: str) -> None:
        holds = self.truth(condition)
        if (key := ("asserted", holds)) not in self.shared:
            self.shared[key] = holds
            self.line(f"cf.assert {holds}, {message}{self.location}")

    def as_element(self, index: str) -> str:
        name = self.pure(f"arith.index_cast {index} : index to i64")
        self.shared.setdefault(f"arith.index_cast {name} : i64 to index", index)
        return name

    def as_index(self, element: str) -> str:
        name = self.pure(f"arith.index_cast {element} : i64 to index")
        self.shared.setdefault(f"arith.index_cast {name} : index to i64", element)
        return name

    # Elements.

    def number(self, value: Any, dtype: DType) -> str:
        text = self.number_text(value, dtype)
        if dtype == BOOL:
            return self.constant(f"arith.constant {text}", f"%{text}")
        element = self.element(dtype)
        name = "" if dtypes.is_float(dtype) else f"%c{text}_{element}".replace("-", "_")
        return self.constant(f"arith.constant {text} : {element}", name)

    def _cast(self, op: str, x: str, source: DType, target: DType) -> str:
        old, new = self.element(source), self.element(target)
        return x if old == new else self.pure(f"arith.{op} {x} : {old} to {new}")

    def converted(self, x: str, source: DType, target: DType) -> str:
        if source == target:
            return x
        if target == BOOL:
            return self.applied(aten.ne, [x, self.number(0, source)], source, BOOL)
        old, new = dtypes.kind(source), dtypes.kind(target)
        via = None
        if old == "f" and new != "f" and target not in (I32, I64, U64):
            via = I32 if dtypes.bits(target) < 32 else I64  # from which it wraps, as in C
        elif F32 not in (source, target):
            is_narrow = any(dtypes.is_float(t) and t.itemsize < 4 for t in (source, target))
            via = F32 if is_narrow else None
        if via is not None:
            return self.converted(self.converted(x, source, via), via, target)
        widens = dtypes.bits(target) > (1 if source == BOOL else dtypes.bits(source))
        sign = "s" if "i" in (old if old != "f" else new) else "u"
        if old == "f":
            op = f"fpto{sign}i" if new != "f" else "extf" if widens else "truncf"
        else:
            op = f"{sign}itofp" if new == "f" else f"ext{sign}i" if widens else "trunci"
        return self._cast(op, x, source, target)

    def selected(self, condition: str, yes: str, no: str, dtype: DType) -> str:
        return self.pure(f"arith.select {condition}, {yes}, {no} : {self.element(dtype)}")

    def _plain(self, text: str, names: Sequence[str], dtype: DType) -> str:
        return self.pure(f"{text} {', '.join(names)} : {self.element(dtype)}")

    def _shifted(self, text: str, x: str, amount: str, dtype: DType) -> str:
        """As NumPy does, where an amount of the width or more would give poison."""
        last = self.number(dtypes.bits(dtype) - 1, dtype)
        shifted = self._plain(text, [x, self._plain("arith.minui", [amount, last], dtype)], dtype)
        if text == "arith.shrsi":
            return shifted
        fits = self._plain("arith.cmpi ule,", [amount, last], dtype)
        return self.selected(fits, shifted, self.number(0, dtype), dtype)

    def _divided(self, text: str, a: str, b: str, dtype: DType) -> str:
        """The lowest integer divided by -1 would trap."""
        negates = self._plain("arith.cmpi eq,", [b, self.number(-1, dtype)], dtype)
        y = self._plain(text, [a, self.selected(negates, self.number(1, dtype), b, dtype)], dtype)
        if text == "arith.remsi":
            return y
        return self.selected(negates, self.applied(aten.neg, [a], dtype, dtype), y, dtype)

    def applied(
        self, op: AnyOp, names: Sequence[str], source: DType, result: DType, last: Any = None
    ) -> str:
        """`source` is the type of the last operand, and `last` its value if that is known."""
        kind = dtypes.kind(source)
        if op is aten.to_dtype:
            return self.converted(names[0], source, result)
        if op is aten.view_dtype:
            return self._cast("bitcast", names[0], source, result)
        if op is aten.where:
            return self.selected(names[0], names[1], names[2], result)
        if op is aten.logical_not or op is aten.bitwise_not:
            ones = -1 if kind == "i" else dtypes.finite_range(source)[1]
            return self._plain("arith.xori", [names[0], self.number(ones, source)], source)
        if op is aten.neg and kind != "f":
            return self._plain("arith.subi", [self.number(0, source), names[0]], source)
        if op is aten.abs and kind == "u":
            return names[0]
        text = _TEXTS[op, kind]
        if op in _SHIFTS and (last is None or not 0 <= last < dtypes.bits(source)):
            return self._shifted(text, names[0], names[1], source)
        if text in ("arith.divsi", "arith.remsi") and last in (None, -1):
            return self._divided(text, names[0], names[1], source)
        # Of the narrow floats, back ends have only float16's plain arithmetic.
        if kind == "f" and source.itemsize < 4 and (source != F16 or text.startswith("math.")):
            y = self._plain(text, [self.converted(name, source, F32) for name in names], F32)
            return y if result == BOOL else self.converted(y, F32, result)
        return self._plain(text, names, source)
