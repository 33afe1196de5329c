"""Which tensors TOSA has. Its integers have no sign, and int32 stands in for 64 bits."""

from __future__ import annotations

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.dtypes import BF16, F16, F32, I32, DType
from onnx_lower.dialects.literals import Literal
from onnx_lower.dialects.torch.operands import Conversion
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.graph import LITERAL, Constant, Graph, values_in
from onnx_lower.lowering.ir.rewriting import rewrite
from onnx_lower.lowering.ir.rules import Rewrites
from onnx_lower.lowering.ir.tensor import Tensor, constant
from onnx_lower.lowering.passes.simplify import RULES


def stored_type(dtype: DType) -> DType:
    return I32 if dtypes.is_integer(dtype) and dtypes.bits(dtype) == 64 else dtypes.signed(dtype)


def lacks_type(x: Tensor) -> str | None:
    is_whole = dtypes.kind(x.dtype) in "biu" and dtypes.bits(x.dtype) >= 8
    is_pair = dtypes.kind(x.dtype) == "c" and x.node is not None and x.dtype.itemsize == 8
    return (
        None
        if is_whole or is_pair or x.dtype in (F32, F16, BF16)
        else f"a tensor of {x.dtype.name}"
    )


def wide_integer_problems(graph: Graph) -> list[str]:
    """int32 can stand in for indices and counts, but not where 64 bits are the point."""
    return [
        f"{node.origin or node.op} needs all 64 bits of its integers, which tosa lacks"
        for node in graph.body.walk()
        if node.op in (aten.pow, aten.topk)
        and stored_type(node.args.input.dtype) != dtypes.signed(node.args.input.dtype)
    ]


def lacks_value(x: Tensor) -> str | None:
    if 0 in x.static_shape:
        return "an empty tensor"
    if x.value is not None and x.dtype.itemsize == 8 and dtypes.is_integer(x.dtype):
        low, high = dtypes.finite_range(I32)
        if x.value.min() < low or x.value.max() > high:
            return "a constant beyond int32"
    return f"a tensor of {x.dtype.name}" if dtypes.kind(x.dtype) == "c" else lacks_type(x)


def widen_weights(graph: Graph) -> None:
    """Narrow constants that ops only convert are stored in a type that TOSA has."""
    used: dict[Tensor, bool] = dict.fromkeys(values_in(graph.body.results), False)
    for node in graph.body.walk():
        for x in values_in(node.args, sizes=False):
            used[x] = used.get(x, True) and node.op in (aten.to_dtype, aten.dequantize)
    for x, is_converted in used.items():
        if (
            is_converted
            and x.node
            and x.node.op is LITERAL
            and x.value is not None
            and dtypes.bits(x.dtype) <= 8
        ):
            literal = Literal.of(dtypes.widened(x.value), x.node.args.literal.name)
            x.value, x.dtype, x.node.args = literal.array, literal.dtype, Constant(literal)


def _in_float32(conversion: Conversion[Tensor], result: Tensor) -> Tensor | None:
    y = conversion.input
    product = (view.input if (view := y.made_by(aten.view)) else y).made_by(aten.matmul)
    if not product or y.dtype != dtypes.F64 or product.other.value is None:
        return None
    x = view.input if (view := product.input.made_by(aten.view)) else product.input
    widened = x.made_by(aten.to_dtype)
    if not widened or not x.node or not result.node or x.node.origin != result.node.origin:
        return None
    rows = widened.input.view(*product.input.shape)
    return (rows @ constant(product.other.value, rows.dtype)).view(*result.shape).to(result.dtype)


def narrow_transforms(graph: Graph) -> None:
    """We lower a short Fourier transform in float64, though its node does not ask for that."""
    rewrite(graph, Rewrites({aten.to_dtype: _in_float32}), RULES)
