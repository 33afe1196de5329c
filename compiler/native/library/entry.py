"""A library's host code: it checks the caller's tensors, runs the model and fills the outputs."""

from __future__ import annotations

from onnx_lower.dialects.dtypes import ELEMENT_TYPES
from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.signature import Input
from onnx_lower.dialects.sizes import Symbol, Term
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.runtime import state
from onnx_lower.native.runtime.code import CompiledModel, HostCode, Number, Op, Word, equal, larger
from onnx_lower.native.runtime.host import Held, Host
from onnx_lower.native.schedule.fusing import Fuser

# Where the fields of an `onnx_lower_tensor` start.
DATA, _SHAPE, _RANK, _TYPE, TENSOR_BYTES = 0, 8, 16, 20, 24


def _no_outer_symbol(symbol: Symbol) -> Number:
    raise AssertionError(f"nothing in a whole model is {symbol}")


def _take(host: Host, x: Tensor, declared: Input, tensor: Number) -> None:
    code, onnx_type = host.code, ELEMENT_TYPES[x.dtype].onnx

    def check(holds: Number, wanted: str, found: Number) -> None:
        text = code.text(f"input {quoted(declared.name)} must have {wanted}, not ")
        code.emit(Op.CHECK_INPUT, 0, holds, text, found)

    shape, rank, kind = (
        code.read(tensor + _SHAPE),
        code.read(tensor + _RANK, 4),
        code.read(tensor + _TYPE, 4),
    )
    check(equal(kind, onnx_type), f"the type {onnx_type} ({x.dtype.name})", kind)
    if x.rank:
        check(equal(rank, x.rank), f"the rank {x.rank}", rank)
    with code.when(0 if x.rank else rank):  # a scalar may come as a list of one
        check(equal(rank, 1), "the rank 0", rank)
        check(shape, "a shape", shape)
        check(equal(length := code.read(shape), 1), "one element", length)
    check(shape if x.rank else 1, "a shape", shape)
    for axis, size in enumerate(x.shape):
        found = host.scalars[x, axis] = code.read(shape + 8 * axis)
        if isinstance(size, int):
            check(equal(found, size), f"the size {size} on axis {axis}", found)
        else:
            check(found >= 0, f"a size of at least 0 on axis {axis}", found)
            name = quoted([*declared.dims, *[""] * x.rank][axis])
            assert isinstance(size, Term)
            check(
                equal(found, host.numbers.of(size)),
                f"the size of the other axes named {name}",
                found,
            )
    host.held[x] = Held(0, data := code.read(tensor + DATA))
    check(larger(equal(equal(data, 0), 0), equal(host.bytes_of(x), 0)), "data", data)


def compiled_model(graph: Graph, fuser: Fuser) -> CompiledModel:
    """All inputs are read before any output is written, as those may be the same tensors."""
    results = graph.body.results
    code = HostCode(len(results))
    host = Host(code, fuser, _no_outer_symbol)
    for at, (x, declared) in enumerate(zip(graph.body.args, graph.inputs)):
        _take(host, x, declared, Word(code, state.INPUTS) + at * TENSOR_BYTES)
    addresses = host.run(graph.body.nodes, results, lambda at: host.reserved(at, results[at]))
    for at, (y, address) in enumerate(zip(results, addresses)):
        tensor = Word(code, state.OUTPUTS) + at * TENSOR_BYTES
        sizes = [code.new() for _ in y.shape]
        for word, size in zip(sizes, y.shape):
            code.assign(word, host.numbers.of(size))
        shape = Word(code, state.SELF) + 8 * (sizes[0].index if sizes else 0)
        fields = {DATA: address, _SHAPE: shape, _RANK: ELEMENT_TYPES[y.dtype].onnx << 32 | y.rank}
        for offset, value in fields.items():
            code.emit(Op.WRITE, 0, tensor + offset, value)
    return code.finish()
