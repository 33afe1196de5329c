"""Reads `arith`, `math` and `affine`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from xdsl.dialects import arith, builtin
from xdsl.ir import affine

from onnx_lower.dialects import dtypes, sizes
from onnx_lower.dialects.builtin_tensors import literal_of
from onnx_lower.dialects.dtypes import BOOL, I8, I64
from onnx_lower.dialects.errors import Unsupported
from onnx_lower.dialects.sizes import Term
from onnx_lower.dialects.torch.record import AnyOp
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.broadcasting import broadcast
from onnx_lower.lowering.ir.context import current, op
from onnx_lower.lowering.ir.functions import where
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.linalg_to_torch.reader import LinalgReader, as_tensor, dtype_of, reads
from onnx_lower.lowering.targets.linalg.arithmetic import SPELLINGS

_Function = Callable[..., Any]


def _unsigned(x: Tensor) -> Tensor:
    return x.to(dtypes.unsigned(x.dtype))


def _applied(record: AnyOp, kinds: str, *operands: Tensor) -> Tensor:
    dtype = operands[0].dtype
    if dtype == BOOL and "b" not in kinds:  # as a signed integer of one bit, true is -1
        y = _applied(record, kinds, *(x.to(I8) if kinds == "u" else -x.to(I8) for x in operands))
        return y if y.dtype == BOOL else (y & 1).to(BOOL)
    y = op(record, *broadcast(*(map(_unsigned, operands) if kinds == "u" else operands)))
    return y if y.dtype == BOOL else y.to(dtype)


def _floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    quotient: Tensor = (a - a % b).quotient(b)
    return quotient


def _ignoring_nan(choose: _Function, a: Tensor, b: Tensor) -> Tensor:
    return where(a.ne(a), b, where(b.ne(b), a, choose(a, b)))


def _is_negative(x: Tensor) -> Tensor:
    negative: Tensor = (x < 0) | (1 / x < 0)
    return negative


def _half_away(x: Tensor) -> Tensor:
    whole = x.abs().floor()
    magnitude = where(x.abs() - whole >= 0.5, whole + 1, whole)
    return where(_is_negative(x), -magnitude, magnitude)


_ON_BOOLS = {row.text: partial(_applied, *row[:2]) for row in SPELLINGS[::-1] if "b" in row.kinds}
_ON_NUMBERS: dict[str, _Function] = {
    **{row.text: partial(_applied, *row[:2]) for row in SPELLINGS if row.kinds != "b"},
    # Those that we do not write.
    "arith.select": where,
    "arith.floordivsi": _floor_quotient,
    "arith.ceildivsi": lambda a, b: -_floor_quotient(-a, b),
    "arith.maxnumf": partial(_ignoring_nan, Tensor.maximum),
    "arith.minnumf": partial(_ignoring_nan, Tensor.minimum),
    "arith.cmpf ord,": lambda a, b: a.eq(a) & b.eq(b),
    "arith.cmpf one,": lambda a, b: (a < b) | (b < a),
    "math.rsqrt": lambda x: 1 / x.sqrt(),
    "math.fma": lambda a, b, c: (a.to(dtypes.F64) * b.to(dtypes.F64) + c.to(dtypes.F64)).to(
        a.dtype
    ),
    "math.exp2": lambda x: constant(2, x.dtype) ** x,
    "math.log2": lambda x: x.log() / constant(2, x.dtype).log(),
    "math.log10": lambda x: x.log() / constant(10, x.dtype).log(),
    "math.trunc": lambda x: where(x < 0, x.ceil(), x.floor()),
    "math.round": _half_away,
    "math.copysign": lambda a, b: where(_is_negative(b), -a.abs(), a.abs()),
    "math.ipowi": operator.pow,
    "math.fpowi": lambda a, b: a ** b.to(a.dtype),
}
# The other predicates are one of those, with its operands swapped or its result negated.
_SWAPPED = {f"{kind}g{end}": f"{kind}l{end}" for kind in "suo" for end in "te"}
_NEGATED = {"ueq": "one", "uno": "ord", "ult": "oge", "ule": "ogt"}

_ON_SIZES: dict[str, _Function] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": sizes.truncating_div,
    "arith.floordivsi": operator.floordiv,
    "arith.minsi": sizes.minimum,
    "arith.maxsi": sizes.maximum,
    "arith.cmpi eq,": operator.eq,
    "arith.cmpi ne,": operator.ne,
    "arith.cmpi slt,": operator.lt,
    "arith.cmpi sle,": operator.le,
    "arith.select": lambda holds, a, b: a if current().knows(holds) else sizes.select(holds, a, b),
}
_ON_CONDITIONS: dict[str, _Function] = {"arith.andi": operator.and_, "arith.ori": operator.or_}


def _computed(text: str, source: Any, operands: Sequence[Any]) -> Any:
    is_bool = dtype_of(source.operands[-1]) == BOOL
    symbolic = _ON_CONDITIONS if is_bool else _ON_SIZES
    if text in symbolic and not any(isinstance(x, Tensor) for x in operands):
        return symbolic[text](*operands)
    function = (_ON_BOOLS.get(text) if is_bool else None) or _ON_NUMBERS.get(text)
    if function is None:
        raise Unsupported(f"no engine has {text.rstrip(',')}")
    return function(*map(as_tensor, operands, map(dtype_of, source.operands)))


@reads(*(text for text in _ON_NUMBERS if " " not in text))
def _arithmetic(reader: LinalgReader, source: Any, *operands: Any) -> Any:
    if reader.counters is None and any(isinstance(x, Term) for x in operands):
        # What is chosen among sizes is a size, which need not fit a tensor until it is chosen.
        operands = tuple(
            x.item() if isinstance(x, Tensor) and x.dtype == I64 and not x.rank else x
            for x in operands
        )
    return _computed(source.name, source, operands)


def _compared(source: Any, predicate: str, a: Any, b: Any) -> Any:
    if predicate in _SWAPPED:
        return _compared(source, _SWAPPED[predicate], b, a)
    if predicate in _NEGATED and source.name == "arith.cmpf":
        return ~_compared(source, _NEGATED[predicate], a, b)
    return _computed(f"{source.name} {predicate},", source, [a, b])


@reads("arith.cmpi", "arith.cmpf")
def _comparison(_: LinalgReader, source: Any, a: Any, b: Any) -> Any:
    is_float = source.name == "arith.cmpf"
    names = arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS
    return _compared(source, names[source.predicate.value.data], a, b)


@reads(*(f"arith.{name}" for name in ("extf", "truncf", "extsi", "sitofp", "fptosi", "trunci")))
@reads("arith.extui", "arith.uitofp", "arith.fptoui", "arith.index_cast")
def _conversion(_: LinalgReader, source: Any, value: Any) -> Any:
    is_size = source.name == "arith.index_cast" and not isinstance(value, Tensor)
    if is_size and dtype_of(source.results[0]) == I64:
        return value
    x, dtype = as_tensor(value, dtype_of(source.operands[0])), dtype_of(source.results[0])
    if source.name == "arith.fptoui":
        x = x.to(dtypes.unsigned(dtype))
    elif source.name in ("arith.extui", "arith.uitofp"):
        x = _unsigned(x)
    elif x.dtype == BOOL:
        x = -x.to(I8)
    elif source.name == "arith.trunci" and dtype == BOOL:
        x = x & 1
    return x.to(dtype)


@reads("arith.bitcast")
def _bit_cast(_: LinalgReader, source: Any, x: Any) -> Tensor:
    return op(aten.view_dtype, as_tensor(x, I64), dtype_of(source.results[0]))


@reads("arith.constant")
def _constant(reader: LinalgReader, source: Any) -> Any:
    if literal := literal_of(source.value):
        return reader.builder.literal(literal)
    number, dtype = source.value.value.data, dtype_of(source.result)
    if isinstance(source.result.type, builtin.IndexType):
        return number
    return bool(number) if dtype == BOOL else constant(number, dtype)


def affine_value(expression: Any, dimensions: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    """On sizes, or on int64 tensors."""
    if isinstance(expression, affine.AffineConstantExpr):
        return expression.value
    if isinstance(expression, affine.AffineDimExpr | affine.AffineSymExpr):
        is_symbol = isinstance(expression, affine.AffineSymExpr)
        return (symbols if is_symbol else dimensions)[expression.position]
    a, b = (affine_value(side, dimensions, symbols) for side in (expression.lhs, expression.rhs))
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        a, b = as_tensor(a, I64), as_tensor(b, I64)
    floored: _Function = _floor_quotient if isinstance(a, Tensor) else operator.floordiv
    functions: dict[str, _Function] = {
        "Add": operator.add,
        "Mul": operator.mul,
        "Mod": operator.mod,
        "FloorDiv": floored,
        "CeilDiv": lambda a, b: -floored(-a, b),
    }
    return functions[expression.kind.name](a, b)


@reads("affine.apply", "affine.min")
def _affine(_: LinalgReader, source: Any, *operands: Any) -> Any:
    """xDSL's tiling writes these."""
    mapping = source.map.data
    dimensions, symbols = operands[: mapping.num_dims], operands[mapping.num_dims :]
    values = [affine_value(result, dimensions, symbols) for result in mapping.results]
    if any(isinstance(value, Tensor) for value in values):
        return reduce(Tensor.minimum, [as_tensor(value, I64) for value in values])
    return reduce(sizes.minimum, values)
