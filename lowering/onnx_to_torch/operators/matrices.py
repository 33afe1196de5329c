"""Matrix products, Einsum and determinants."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx_lower.dialects import dtypes
from onnx_lower.dialects.sizes import product
from onnx_lower.lowering import Tensor, arange, aten, lowers, op, require
from onnx_lower.lowering.ir.broadcasting import common_shape, expand

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@lowers("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@lowers("Gemm", widen=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    alpha: float,
    beta: float,
    transA: bool,
    transB: bool,
    broadcast: bool = False,
    opset: int,
) -> Tensor:
    require(b.rank == 2 and (a.rank == 2 or opset >= 29), "both operands must be matrices")
    y = (a.transpose() if transA and a.rank > 1 else a) @ (b.transpose() if transB else b)
    if not dtypes.is_float(a.dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = y.to(dtypes.F64)
    y = y * alpha
    if c is not None and beta != 0:
        y = y + expand(c.to(y.dtype) * beta, y.shape, keep_units=True)
    return y.to(a.dtype)


def _by_cofactors(rows: Sequence[Sequence[Tensor]]) -> Tensor:
    total = rows[0][0]
    for column, entry in enumerate(rows[0]) if len(rows) > 1 else ():
        term = entry * _by_cofactors([[*row[:column], *row[column + 1 :]] for row in rows[1:]])
        total = term if not column else total - term if column % 2 else total + term
    return total


@lowers("Det", widen=True)
def determinant(x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], "the matrices must be square")
    if (size := x.static_shape[-1]) in (1, 2, 3):  # quicker, and exact on whole numbers
        return _by_cofactors([[x.at(-1, j).at(-1, i) for j in range(size)] for i in range(size)])
    return op(aten.det, x)


def _labels(term: str, spread: int) -> list[str]:
    """An ellipsis becomes numbered labels, counted from its right end."""
    before, _, after = term.partition("...")
    return [*before, *(f".{index}" for index in reversed(range(spread))), *after]


def _parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    well_formed = len(terms) == len(ranks) and all(map(_TERM.fullmatch, [*terms, right]))
    require(well_formed, "the equation is malformed, or does not have one term for each input")
    spreads = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    inputs = list(map(_labels, terms, spreads))
    require(list(map(len, inputs)) == list(ranks), "a term does not match the rank of its input")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = _labels(right, max(spreads) if "..." in right else 0)
    used = {label for labels in inputs for label in labels}
    require(
        len(set(output)) == len(output) and set(output) <= used, "the output labels are invalid"
    )
    return inputs, output


def _arranged(x: Tensor, labels: Sequence[str], order: Sequence[str]) -> Tensor:
    return x.permute(*map(labels.index, order))


def _without_repeats(x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    """Takes the diagonal of axes that share a label."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
            size, rest = (
                x.shape[first],
                [axis for axis in range(x.rank) if axis not in (first, second)],
            )
            require(size == x.shape[second], f"the axes labelled {label} differ in size")
            x = x.permute(*rest, first, second).flatten(-2).take(arange(size) * (size + 1), -1)
            labels = [*(labels[axis] for axis in rest), label]
    return x, labels


def _summed(x: Tensor, labels: list[str], needed: set[str]) -> tuple[Tensor, list[str]]:
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(gone), [label for label in labels if label in needed]


def _contract(
    a: Tensor, a_labels: list[str], b: Tensor, b_labels: list[str], needed: set[str]
) -> tuple[Tensor, list[str]]:
    """One batched matrix product."""
    shared = [label for label in a_labels if label in b_labels]
    batch, inner = (
        [label for label in shared if (label in needed) == kept] for kept in (True, False)
    )
    rows, columns = (
        [label for label in own if label not in shared] for own in (a_labels, b_labels)
    )
    a, b = (
        _arranged(a, a_labels, batch + rows + inner),
        _arranged(b, b_labels, batch + inner + columns),
    )
    split, a_inner, b_inner = len(batch), len(batch) + len(rows), len(batch) + len(inner)
    depth = common_shape(a.shape[a_inner:], b.shape[split:b_inner])
    a, b = (
        a.expand(*a.shape[:a_inner], *depth),
        b.expand(*b.shape[:split], *depth, *b.shape[b_inner:]),
    )
    height, width = a.shape[split:a_inner], b.shape[b_inner:]
    a = a.view(*a.shape[:split], product(height), product(depth))
    b = b.view(*b.shape[:split], product(depth), product(width))
    y = a @ b if inner else a * b
    return y.view(*y.shape[:split], *height, *width), batch + rows + columns


@lowers("Einsum", widen=True)
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    terms, output = _parse_equation(equation, [x.rank for x in inputs])
    result, labels = _without_repeats(inputs[0], terms[0])
    for index in range(1, len(inputs)):
        needed = {*output, *(label for term in terms[index + 1 :] for label in term)}
        operand = _summed(*_without_repeats(inputs[index], terms[index]), needed | {*labels})
        result, labels = _contract(
            *_summed(result, labels, needed | {*operand[1]}), *operand, needed
        )
    return _arranged(*_summed(result, labels, {*output}), output)
