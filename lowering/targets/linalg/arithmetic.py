"""Which op of `arith` or `math` each elementwise torch op is, for writing and for reading."""

from __future__ import annotations

from typing import NamedTuple

from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten


class Spelling(NamedTuple):
    op: AnyOp
    kinds: str  # of the operands: b(ool), i(nt), u(nsigned) or f(loat)
    text: str  # a comparison's has its predicate


_FUNCTIONS = (
    *("floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
SPELLINGS = [
    *(Spelling(getattr(aten, name), "f", f"math.{name}") for name in _FUNCTIONS),
    Spelling(aten.round, "f", "math.roundeven"),
    Spelling(aten.pow, "f", "math.powf"),
    Spelling(aten.abs, "f", "math.absf"),
    Spelling(aten.abs, "i", "math.absi"),
    Spelling(aten.neg, "f", "arith.negf"),
    Spelling(aten.add, "f", "arith.addf"),
    Spelling(aten.add, "iu", "arith.addi"),
    Spelling(aten.sub, "f", "arith.subf"),
    Spelling(aten.sub, "iu", "arith.subi"),
    Spelling(aten.mul, "f", "arith.mulf"),
    Spelling(aten.mul, "iu", "arith.muli"),
    Spelling(aten.div, "f", "arith.divf"),
    Spelling(aten.truncating_div, "i", "arith.divsi"),
    Spelling(aten.truncating_div, "u", "arith.divui"),
    Spelling(aten.fmod, "i", "arith.remsi"),
    Spelling(aten.fmod, "u", "arith.remui"),
    Spelling(aten.maximum, "f", "arith.maximumf"),
    Spelling(aten.maximum, "i", "arith.maxsi"),
    Spelling(aten.maximum, "u", "arith.maxui"),
    Spelling(aten.minimum, "f", "arith.minimumf"),
    Spelling(aten.minimum, "i", "arith.minsi"),
    Spelling(aten.minimum, "u", "arith.minui"),
    Spelling(aten.logical_and, "b", "arith.andi"),
    Spelling(aten.logical_or, "b", "arith.ori"),
    Spelling(aten.ne, "b", "arith.xori"),
    Spelling(aten.bitwise_and, "iu", "arith.andi"),
    Spelling(aten.bitwise_or, "iu", "arith.ori"),
    Spelling(aten.bitwise_xor, "iu", "arith.xori"),
    Spelling(aten.bitwise_left_shift, "iu", "arith.shli"),
    Spelling(aten.bitwise_right_shift, "i", "arith.shrsi"),
    Spelling(aten.bitwise_right_shift, "u", "arith.shrui"),
    Spelling(aten.eq, "f", "arith.cmpf oeq,"),
    Spelling(aten.ne, "f", "arith.cmpf une,"),
    Spelling(aten.lt, "f", "arith.cmpf olt,"),
    Spelling(aten.le, "f", "arith.cmpf ole,"),
    Spelling(aten.eq, "biu", "arith.cmpi eq,"),
    Spelling(aten.ne, "iu", "arith.cmpi ne,"),
    Spelling(aten.lt, "i", "arith.cmpi slt,"),
    Spelling(aten.lt, "u", "arith.cmpi ult,"),
    Spelling(aten.le, "i", "arith.cmpi sle,"),
    Spelling(aten.le, "u", "arith.cmpi ule,"),
    # Reductions of bools.
    *(Spelling(op, "b", "arith.ori") for op in (aten.maximum, aten.add)),
    *(Spelling(op, "b", "arith.andi") for op in (aten.minimum, aten.mul)),
]
