"""Prints a module quickly, and streams its weights after it."""

from __future__ import annotations

import binascii
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.ir import Attribute, Operation, SSAValue

from onnx_lower.dialects.dtypes import Array
from onnx_lower.dialects.literals import ELIDED, Literal, LiteralPrinter, raw_bytes
from onnx_lower.dialects.names import location_text
from onnx_lower.dialects.types import TorchType

_CHUNK = 1 << 17  # bytes of a weight at a time; their digits stay in cache
_ALIGNMENT = b"40000000"  # 64, as the little-endian header of a resource


class ModulePrinter(LiteralPrinter):
    """xDSL's printer without its bookkeeping of columns, which takes most of its time."""

    def __init__(self, elide: bool = False) -> None:
        super().__init__()
        self.elide = elide
        self.pieces: list[str] = []
        self.weights: dict[str, Array] = {}
        self._keys: dict[int, str] = {}
        self._taken: dict[str, int] = {ELIDED: 1}
        self._names: dict[SSAValue, str] = {}
        self._numbered = 0
        self._location: tuple[Attribute | None, str] = None, ""

    def _unique(self, name: str) -> str:
        while (count := self._taken.get(name, 0)) > 0:
            self._taken[name] = count + 1
            name = f"{name}_{count}"
        self._taken[name] = 1
        return name

    def resource_key(self, literal: Literal) -> str:
        if self.elide or literal.array is None:
            return ELIDED
        if id(literal) not in self._keys:
            word = re.sub(r"[^A-Za-z0-9_.]+", "_", literal.name).strip("_.")[-80:]
            key = self._keys[id(literal)] = self._unique(
                f"@{word if word[:1].isalpha() else f'w{word}'}"
            )[1:]
            self.weights[key] = literal.array
        return self._keys[id(literal)]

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
            name = self._names[value] = f"%{self._unique(hint) if hint else self._numbered}"
            self._numbered += not hint
        self.pieces.append(name)
        return name[1:]

    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, TorchType):
            self.pieces.append(attribute.text)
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

    def text(self, module: ModuleOp) -> bytes:
        self.print_op(module)
        text, self.pieces = "".join([*self.pieces, "\n"]), []
        return text.encode()


def chunks(array: Array) -> Iterator[Any]:
    data = raw_bytes(array).data
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def write_module(module: ModuleOp, stream: IO[bytes], elide: bool = False) -> None:
    printer = ModulePrinter(elide)
    stream.write(printer.text(module))
    if not printer.weights:
        return
    stream.write(b"\n{-#\n  dialect_resources: {\n    builtin: {")
    for index, (key, array) in enumerate(printer.weights.items()):
        stream.write(b'%s\n      %s: "0x%s' % (b"," * (index > 0), key.encode(), _ALIGNMENT))
        stream.writelines(map(binascii.b2a_hex, chunks(array)))
        stream.write(b'"')
    stream.write(b"\n    }\n  }\n#-}\n")
