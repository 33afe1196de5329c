"""Prints a module quickly, and streams its weights after it."""

from __future__ import annotations

import binascii
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.ir import Attribute, Operation, SSAValue

from onnx_lower.dialects.builtin_tensors import is_resource, literal_of
from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.literals import IN_PLACE, LiteralPrinter, WeightNames, raw_bytes
from onnx_lower.dialects.names import location_text, text_of, unique_name
from onnx_lower.dialects.signature import TARGET
from onnx_lower.dialects.types import TorchType
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.ir.writing import write_graph

if TYPE_CHECKING:
    from onnx_lower.lowering.targets.text import TargetText

Printable: TypeAlias = "ModuleOp | TargetText"

_CHUNK = 1 << 17  # bytes of a weight at a time; their digits stay in cache
_ALIGNMENT = b"40000000"  # 64, as the little-endian header of a resource


class ModulePrinter(LiteralPrinter):
    """xDSL's printer without its bookkeeping of columns, which takes most of its time."""

    def __init__(self, weights: WeightNames) -> None:
        super().__init__()
        self.weights = weights
        self.pieces: list[str] = []
        self._taken: dict[str, int] = {}
        self._names: dict[SSAValue, str] = {}
        self._numbered = 0
        self._location: tuple[Attribute | None, str] = None, ""

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            text = text.replace("\n", "\n" + "  " * (self._indent if indent is None else indent))
        self.pieces.append(text)

    def _print_new_line(self, indent: int | None = None, print_message: bool = True) -> None:
        self.pieces.append("\n" + "  " * (self._indent if indent is None else indent))

    def print_list(
        self, elems: Iterable[Any], print_fn: Callable[[Any], Any], delimiter: str = ", "
    ) -> None:
        for index, element in enumerate(elems):
            if index:
                self.pieces.append(delimiter)
            print_fn(element)

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._names.get(value)
        if name is None:
            hint = value.name_hint
            name = self._names[value] = (
                f"%{unique_name(hint, self._taken) if hint else self._numbered}"
            )
            self._numbered += not hint
        self.pieces.append(name)
        return name[1:]

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, TorchType):
            self.pieces.append(attribute.text)
        elif (literal := literal_of(attribute)) and is_resource(literal):
            self.pieces.append(f"{self.weights.reference(literal)} : ")
            super().print_attribute(attribute.type)  # type: ignore[attr-defined]
        else:
            super().print_attribute(attribute)

    def print_op(self, op: Operation) -> None:
        if type(op).print is Operation.print:
            return super().print_op(op)
        if op.results:
            self.print_list(op.results, self.print_ssa_value)
            self.pieces.append(" = ")
        self.pieces.append(op.name)
        op.print(self)
        if op.location is not self._location[0]:
            named = isinstance(op.location, NameLoc)
            self._location = op.location, f" loc({location_text(op.location)})" if named else ""  # type: ignore[arg-type]
        self.pieces.append(self._location[1])


def module_text(module: Printable, weights: WeightNames, **attributes: Attribute) -> bytes:
    """Without the weights. The module gets those attributes too."""
    if not isinstance(module, ModuleOp):
        return module.text(weights, attributes)
    printer, own = ModulePrinter(weights), module.attributes
    module.attributes = own | attributes
    try:
        printer.print_op(module)
    finally:
        module.attributes = own
    return "".join([*printer.pieces, "\n"]).encode()


def chunks(array: Array) -> Iterator[Any]:
    data = raw_bytes(array).data
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def write_module(module: Printable, stream: IO[bytes], elide: bool = False) -> None:
    # XLA reads no resources.
    weights = WeightNames(elide, in_place=text_of(module.attributes.get(TARGET)) == "stablehlo")
    text, *marked = module_text(module, weights).split(IN_PLACE.encode())
    stream.write(text)
    for name, text in zip(marked[::2], marked[1::2]):
        stream.writelines(map(binascii.b2a_hex, chunks(weights.arrays[name.decode()])))
        stream.write(text)
    if weights.in_place or not weights.arrays:
        return
    stream.write(b"\n{-#\n  dialect_resources: {\n    builtin: {")
    for index, (key, array) in enumerate(weights.arrays.items()):
        stream.write(b'%s\n      %s: "0x%s' % (b"," * (index > 0), key.encode(), _ALIGNMENT))
        stream.writelines(map(binascii.b2a_hex, chunks(array)))
        stream.write(b'"')
    stream.write(b"\n    }\n  }\n#-}\n")


def write_stage(result: ModuleOp | Graph, stream: IO[bytes]) -> None:
    """What a pass has left, for a person to read."""
    if isinstance(result, Graph) and not result.is_torch:
        from onnx_lower.lowering.torch_to_loops.printing import loops_text

        stream.write(loops_text(result).encode(errors="backslashreplace"))
    else:
        write_module(write_graph(result) if isinstance(result, Graph) else result, stream, True)
