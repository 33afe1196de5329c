"""The ops that go along an axis: reductions, running totals, rankings and norms."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import F32, I64, DType
from onnx_lower.dialects.torch.operands import LayerNorm, OnAxis, Reduction, Running
from onnx_lower.dialects.torch.record import AnyOp, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.native.kernels import reductions, serial
from onnx_lower.native.kernels.normalizing import normalize
from onnx_lower.native.kernels.sorting import least_positions
from onnx_lower.native.ops import LEAST, Least
from onnx_lower.native.rules.table import Site, in_float32, rule
from onnx_lower.native.schedule import storing
from onnx_lower.native.schedule.lazy import Lazy
from onnx_lower.native.schedule.nests import Body


def _reduced(op: AnyOp, operands: Any, site: Site) -> Lazy:
    nest = NESTS[op](operands, site)
    x = Body(site.schedule, nest.sizes).whole(nest.value)
    kind, wide = _REDUCTIONS[op], _reduction_type(x.dtype)
    y = reductions.reduce(
        site.schedule, kind, storing.converted(x, wide), nest.reduced, None in nest.written
    )
    if kind in ("sum", "prod") or wide == x.dtype or dtypes.is_float(wide):
        return y
    assert nest.combine is not None and nest.initial is not None
    of_nothing = storing.converted(Body(site.schedule, ()).value(nest.initial), wide)
    return site.apply(nest.combine, y, of_nothing, dtype=wide)


def _reduction_type(dtype: DType) -> DType:
    """The kernels take floats, and signed integers of at least 32 bits."""
    if dtypes.is_float(dtype) or dtype == I64:
        return dtypes.working(dtype)
    return I64 if dtype in (dtypes.U32, dtypes.U64) else dtypes.I32


def _has_signed_order(reduction: Reduction[Tensor]) -> bool:
    return bool(reduction.input.dtype != dtypes.U64)


_REDUCTIONS: dict[AnyOp, str] = {
    aten.sum: "sum",
    aten.prod: "prod",
    aten.amax: "max",
    aten.amin: "min",
}
_op: AnyOp
for _op in aten.sum, aten.prod:
    rule(_op)(partial(_reduced, _op))
for _op in aten.amax, aten.amin:
    rule(_op, accepts=_has_signed_order)(partial(_reduced, _op))


@rule(aten.cumsum)
def _running_sum(total: Running[Lazy], site: Site) -> Lazy:
    return serial.running(site.schedule, aten.add, total.input, total.dim % len(site.shape))


@rule(aten.cumprod)
def _running_product(total: Running[Lazy], site: Site) -> Lazy:
    return serial.running(site.schedule, aten.mul, total.input, total.dim % len(site.shape))


@rule(LEAST)
def _least(least: Least[Lazy], site: Site) -> Lazy:
    return least_positions(site.schedule, least.keys, site.shape)


def _softmax(kind: AnyOp, softmax: OnAxis[Lazy], site: Site) -> Lazy:
    order = [*replaced(range(len(site.shape)), softmax.dim), softmax.dim % len(site.shape)]
    rows = normalize(site.schedule, kind, softmax.input.permute(order), 1)
    return rows.permute([order.index(axis) for axis in range(len(order))])


for _op in aten.softmax, aten.log_softmax:
    rule(_op, accepts=in_float32)(partial(_softmax, _op))


@rule(aten.layer_norm, accepts=in_float32)
def _layer_norm(norm: LayerNorm[Lazy], site: Site) -> Lazy:
    y = normalize(site.schedule, aten.layer_norm, norm.input, len(norm.normalized_shape), norm.eps)
    y = site.apply(aten.mul, y, storing.converted(norm.weight, F32), dtype=F32)
    return site.apply(aten.add, y, storing.converted(norm.bias, F32), dtype=F32)
