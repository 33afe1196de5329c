"""A nest as text that reads like Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.loops.nest import Affine, Load, Nest, Number, Position, Scalar, scalars_in
from onnx_lower.dialects.sizes import same
from onnx_lower.dialects.torch.record import AnyOp


def _short(op: AnyOp) -> str:
    return op.name.split(".")[1]


def _index_text(index: Affine) -> str:
    terms = [f"i{loop}" if same(by, 1) else f"{by}*i{loop}" for loop, by in index.terms]
    return " + ".join(terms if terms and same(index.offset, 0) else [*terms, str(index.offset)])


def nest_lines(nest: Nest, target: str, name_of: Callable[[Any], str]) -> list[str]:
    lines: list[str] = []
    words: dict[Scalar, str] = {}
    for scalar in scalars_in(nest.initial, nest.value):
        if isinstance(scalar, Load):
            indices = (
                _index_text(i) if isinstance(i, Affine) else words[i] for i in scalar.indices
            )
            words[scalar] = f"{name_of(scalar.source)}[{', '.join(indices)}]"
        elif isinstance(scalar, Position | Number):
            is_index = isinstance(scalar, Position)
            words[scalar] = _index_text(scalar.index) if is_index else str(scalar.value)  # type: ignore[union-attr]
        else:
            is_cast = scalar.op.name.endswith(".dtype")
            function = f"{_short(scalar.op)}_{dtypes.name_of(scalar.dtype)}"
            operands = ", ".join(words[operand] for operand in scalar.operands)
            words[scalar] = f"v{len(lines)}"
            lines.append(
                f"v{len(lines)} = {function if is_cast else _short(scalar.op)}({operands})"
            )
    place = ", ".join("0" if loop is None else f"i{loop}" for loop in nest.written)
    store = f"{target}[{place}] = {words[nest.value]}"
    if nest.combine and nest.initial:
        store = f"{target}[{place}] {_short(nest.combine)}= {words[nest.value]}"
        store += f", from {words[nest.initial]}"
    loops = ", ".join(f"i{loop} < {size}" for loop, size in enumerate(nest.sizes))
    head = f"for {loops or 'once'}:{f'  # {nest.name}' if nest.name else ''}"
    return [head, *(f"  {line}" for line in (*lines, store))]
