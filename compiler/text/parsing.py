"""Parses IR text. The resource section, which may be gigabytes, never goes through the lexer."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRLexer

from onnx_lower.data.files import UTF_16_ADVICE, file_contents, is_utf_16
from onnx_lower.dialects.builtin_tensors import builtin_type, elements_attribute, torch_type
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.dialects.literals import (
    ELIDED,
    WeightNames,
    blob_payload,
    from_raw_bytes,
    parse_elements,
)
from onnx_lower.dialects.names import text_of, unescaped
from onnx_lower.dialects.signature import TARGET
from onnx_lower.dialects.torch.syntax import TorchOperation
from onnx_lower.lowering.targets.text import TargetText
from onnx_lower.text.universe import DIALECTS
from onnx_lower.text.weight_files import CHECKSUM, WEIGHT_FILE, WeightFile

_SECTION = re.compile(rb"^[ \t]*\{-#", re.MULTILINE)
_BLOB_OR_END = re.compile(rb'([\w$.]{1,200})\s*:\s*"0x|#-\}')
_WEIGHT_FILE = re.compile(rf'{re.escape(WEIGHT_FILE)}\s*=\s*"((?:[^"\\\n]|\\.)*)"')
_TARGET = re.compile(rf"{re.escape(TARGET)}\s*=")

_FLOATS_WITH_BITS = re.compile(r'<(?=[^">]*?0x)[^">]*>\s*:\s*tensor<[\dx]*b?f\d')

# The same strings as xDSL's own pattern, which takes exponential time to refuse a broken one.
MLIRLexer._unescaped_characters_regex = re.compile(
    r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'
)


def context(but: str = "") -> Context:
    """Ops of other dialects are read too, in generic form where xDSL does not know them."""
    ctx = Context(allow_unregistered=True)
    for name, factory in (get_all_dialects() | DIALECTS).items():
        if name != but:
            ctx.register_dialect(name, factory)
    return ctx


def _split(data: Any, name: str) -> tuple[str, dict[str, memoryview]]:
    """The text without its resource section, and the digits of each resource."""
    blobs, section = {}, _SECTION.search(data)
    head, at = (section.start(), section.end()) if section else (len(data), len(data))
    while section:
        match = _BLOB_OR_END.search(data, at)
        at = data.find(b'"', match.end()) + 1 if match and match[1] else match.end() if match else 0
        if not at or not match:
            raise Error(f"{name}:{data[:head].count(10) + 1}:1: the resource section is cut short")
        if not match[1]:
            break
        blobs[match[1].decode()] = memoryview(data)[match.end() : at - 1]
    return str(data[:head] + data[at:], "utf-8-sig", "surrogateescape"), blobs


class _Parser(Parser):
    def __init__(
        self, ctx: Context, data: Any, name: str, folder: Path, weights: Mapping[str, Array]
    ) -> None:
        self.weights = weights
        text, self.blobs = _split(data, name)
        named = _WEIGHT_FILE.search(text.partition("func.func")[0])
        self.weight_file = WeightFile(folder / unescaped(named[1])) if named else None
        self.positions: dict[Operation, int] = {}
        self.text = text
        if _TARGET.search(text.partition("func.func")[0]):
            ctx = context(but="tosa")  # xDSL has part of an older TOSA, and no StableHLO
        super().__init__(ctx, text, name)

    def resource(self, key: str, shape: tuple[int, ...], dtype: DType) -> Array:
        if key in self.weights:
            return self.weights[key]
        if key in self.blobs:
            return from_raw_bytes(blob_payload(self.blobs[key]), shape, dtype)
        if self.weight_file is None:
            raise Error(f"the resource {key} is not in this file")
        return self.weight_file.tensor(key, shape, dtype)

    def _parse_builtin_dense_resource_attr(self) -> Any:
        """Its data goes into the attribute, as xDSL's resources are global to the process."""
        with self.in_angle_brackets():
            key = self.parse_identifier()
        self.parse_punctuation(":")
        of = self.parse_type()
        like = torch_type(of)
        if like is None or like.shape is None or None in like.shape:
            self.raise_error("expected a static tensor of numbers")
        array = None if key == ELIDED else self.resource(key, like.shape, like.dtype)  # type: ignore[arg-type]
        return elements_attribute(of, array, key)

    def _parse_builtin_dense_attr(self) -> Any:
        """xDSL takes the bits of an infinity or a NaN for a whole number."""
        if not _FLOATS_WITH_BITS.match(self.text, self.pos):
            return super()._parse_builtin_dense_attr()
        literal = parse_elements(self, None)
        return elements_attribute(builtin_type(literal.shape, literal.dtype), literal.array)

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        self.positions[op] = start
        return op


def parse_module(
    data: Any,
    name: str,
    folder: Path,
    ctx: Context | None = None,
    verify: bool = True,
    weights: Mapping[str, Array] | None = None,
) -> ModuleOp:
    """`data` is bytes or a mapped file. A weights file that it names is relative to `folder`.

    `weights` are resources that are not in the text.
    """
    if is_utf_16(data):
        raise Error(f"{quoted(name)} {UTF_16_ADVICE}")
    parser = _Parser.__new__(_Parser)
    position = 0
    try:
        parser.__init__(ctx or context(), data, name, folder, weights or {})  # type: ignore[misc]
        try:
            module = parser.parse_module()
        finally:
            position = parser.pos
        for op, position in parser.positions.items() if verify else ():  # noqa: B007
            if isinstance(op, TorchOperation):
                op.verify_()
            elif not op.name.startswith("onnx."):
                op.verify(verify_nested_ops=False)
    except Error:
        raise
    except Exception as error:  # xDSL also raises plain errors on some malformed text
        position = error.span.start if isinstance(error, ParseError) else position
        reason = error.msg if isinstance(error, ParseError) else str(error)
        reason = "it nests too deeply" if isinstance(error, RecursionError) else reason
        if not isinstance(error, ParseError | DiagnosticException | RecursionError):
            reason = f"malformed IR ({reason})"
        before = parser.text[:position]
        place = f"{before.count(chr(10)) + 1}:{position - before.rfind(chr(10))}"
        raise Error(f"{name}:{place}: {quoted(' '.join(reason.split())[:300])[1:-1]}") from None
    if parser.weight_file:
        parser.weight_file.verify(text_of(module.attributes.pop(CHECKSUM, None)))
        module.attributes.pop(WEIGHT_FILE, None)
    return module


def parsed_target(target: TargetText) -> ModuleOp:
    weights = WeightNames()
    text = target.text(weights, {})
    return parse_module(text, "lowered", Path(), verify=False, weights=weights.arrays)


def load_module(path: Path, ctx: Context | None = None, verify: bool = True) -> ModuleOp:
    return parse_module(file_contents(path).obj, str(path), path.parent, ctx, verify)
