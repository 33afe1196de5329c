"""RNN, GRU and LSTM: one loop over time for each direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.sizes import Truth
from onnx_lower.lowering import (
    Size,
    Tensor,
    cat,
    lowers,
    positions,
    require,
    require_all,
    scan,
    stack,
    where,
    zeros,
)
from onnx_lower.lowering.ir.context import shortcuts
from onnx_lower.lowering.ir.shortcuts import Cell, Recurrence
from onnx_lower.lowering.onnx_to_torch.operators._named_activations import (
    Activation,
    activation_named,
)


@dataclass
class Weights:
    """One matrix for each direction."""

    matrices: Tensor  # [directions, gates * hidden, inputs]

    def matrix(self, direction: int) -> Tensor:
        return self.matrices.at(0, direction).transpose()

    def product(self, x: Tensor, direction: int) -> Tensor:
        return x @ self.matrix(direction)


@dataclass
class _Direction:
    """What a cell needs of one direction."""

    index: int
    recurrence: Weights
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clipped: Activation

    def recurred(self, h: Tensor) -> Tensor:
        return self.recurrence.product(h, self.index) + self.recurrence_bias


# Takes a step's projected input and the states; gives the new states, the output first.
Step: TypeAlias = Callable[[_Direction, Tensor, Sequence[Tensor]], list[Tensor]]
# The input, its weights, the recurrence's weights, the biases and the sequences' lengths.
Inputs: TypeAlias = tuple[Tensor, Weights, Weights, Tensor | None, Tensor | None]


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    lists = {"alpha": iter(alphas), "beta": iter(betas)}
    return [
        activation_named(name, lambda key: next(lists.get(key, iter(())), None)) for name in names
    ]


def _recur(
    cell: Step,
    standard: Cell | None,
    gates: int,
    default_activations: Sequence[str],
    inputs: Inputs,
    initial: Sequence[Tensor | None],
    direction: str = "forward",
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    """`standard` names the cell with default activations, for an engine that has that whole."""
    x, w, r, bias, lengths = inputs
    require(direction in ("forward", "foward", "reverse", "bidirectional"), "direction is invalid")
    if layout:
        x = x.transpose(0, 1)
        initial = [None if state is None else state.transpose(0, 1) for state in initial]
    steps, batch, _ = x.sizes(rank=3)
    count = 2 if direction == "bidirectional" else 1
    hidden = r.matrices.sizes(rank=3)[2]
    for weights in w.matrices, r.matrices:
        fits = (weights.sizes(rank=3)[0] == count) & (weights.shape[1] == gates * hidden)
        require(
            fits & (hidden == (hidden_size or hidden)),
            "the weights do not fit the direction and size",
        )
    each = len(default_activations)
    names = activations or [*default_activations] * count
    require(len(names) >= each * count, f"it needs {each * count} activations")
    if clip is not None or type(r) is not Weights or [*names] != [*default_activations] * count:
        standard = None
    functions = _activations(names, activation_alpha, activation_beta)
    bias = zeros([count, 2 * gates * hidden], x.dtype) if bias is None else bias
    states = [zeros([count, batch, hidden], x.dtype) if s is None else s for s in initial]
    for state in states:
        require(state.sizes(rank=3)[1] == batch, "an initial state does not fit the batch")
    if lengths is not None:
        require_all((lengths >= 0) & (lengths <= steps), "a sequence length is out of range")
        lengths = lengths.to(I64).view(batch, 1)
    outputs = []
    for index in range(count):
        input_bias, recurrence_bias = bias.at(0, index).chunks(2)
        setup = _Direction(
            index,
            r,
            recurrence_bias,
            functions[index * each : (index + 1) * each],
            lambda gate: gate if clip is None else gate.clamp(-clip, clip),
        )
        matrix = r.matrix(index)  # a loop shares it
        backwards = direction == "reverse" or index == 1
        projected = w.product(x, index) + input_bias
        projected = _reversed(projected, lengths) if backwards else projected
        own_states = [state.at(0, index) for state in states]
        layer = Recurrence(projected, matrix, recurrence_bias, own_states, lengths)
        whole = shortcuts().recurred(standard, layer) if standard else None
        y, *finals = whole or _run(partial(cell, setup), projected, own_states, lengths)
        if lengths is not None:  # as in onnxruntime, an empty sequence ends in zeros
            finals = [where(lengths > 0, final, 0) for final in finals]
        outputs.append([_reversed(y, lengths) if backwards else y, *finals])
    y, *finals = (
        stack(parts, 1 if at == 0 or layout else 0) for at, parts in enumerate(zip(*outputs))
    )
    return [y.permute(2, 0, 1, 3) if layout else y, *finals]


def _reversed(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sequence backwards, with its padding still at the end."""
    if lengths is None:
        return x.flip(0)
    times = positions(x, 0)
    return x.gather(where(times < lengths, lengths - 1 - times, times).expand(*x.shape), 0)


def _run(
    cell: Callable[[Tensor, Sequence[Tensor]], list[Tensor]],
    projected: Tensor,
    states: list[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    def step(number: Size, carried: Sequence[Tensor]) -> tuple[Truth, list[Tensor], list[Tensor]]:
        old = carried[0].chunks(len(states))
        if lengths is not None:
            # A row that has ended has no output, which could widen a range that is quantized.
            old[0] = where(lengths >= number, old[0], 0)
        new = cell(projected.at(0, number), old)
        if lengths is None:
            return True, [cat(new, 1)], new[:1]
        active = lengths > number
        return True, [where(active, cat(new, 1), carried[0])], [where(active, new[0], 0)]

    # The states travel as one tensor: carried apart, with unknown sizes, IREE gets them wrong.
    (final,), (y,) = scan(projected.shape[0], True, [cat(states, 1)], step)
    return [y, *final.chunks(len(states))]


@lowers("RNN", widen=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    **options: Any,
) -> list[Tensor]:
    def cell(d: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [d.activations[0](d.clipped(projected + d.recurred(states[0])))]

    return _recur(
        cell, "RNN", 1, ["Tanh"], (x, Weights(w), Weights(r), bias, lengths), [h], **options
    )


@lowers("GRU", widen=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    *,
    linear_before_reset: bool = False,
    **options: Any,
) -> list[Tensor]:
    def cell(d: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        f, g = d.activations
        (h,) = states
        xz, xr, xn = projected.chunks(3)
        hz, hr, hn = d.recurred(h).chunks(3)
        update, reset = f(d.clipped(xz + hz)), f(d.clipped(xr + hr))
        if linear_before_reset:
            hn = reset * hn
        else:
            matrix = d.recurrence.matrix(d.index).chunks(3)[2]
            hn = (reset * h) @ matrix + d.recurrence_bias.chunks(3)[2]
        return [(1 - update) * g(d.clipped(xn + hn)) + update * h]

    return _recur(
        cell,
        "linear GRU" if linear_before_reset else "GRU",
        3,
        ["Sigmoid", "Tanh"],
        (x, Weights(w), Weights(r), bias, lengths),
        [h],
        **options,
    )


def run_lstm(
    inputs: Inputs,
    initial: Sequence[Tensor | None],
    peepholes: Tensor | None,
    input_forget: int = 0,
    **options: Any,
) -> list[Tensor]:
    def cell(d: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        f, g, squash = d.activations
        h, c = states
        gates = (projected + d.recurred(h)).chunks(4)  # input, output, forget, cell

        def gate(index: int, c: Tensor) -> Tensor:
            peephole = None if peepholes is None else peepholes.at(0, d.index).chunks(3)[index]
            return f(d.clipped(gates[index] if peephole is None else gates[index] + peephole * c))

        forget = 1 - gate(0, c) if input_forget else gate(2, c)
        c = forget * c + gate(0, c) * g(d.clipped(gates[3]))
        return [gate(1, c) * squash(c), c]

    standard: Cell | None = "LSTM" if peepholes is None and not input_forget else None
    return _recur(cell, standard, 4, ["Sigmoid", "Tanh", "Tanh"], inputs, initial, **options)


@lowers("LSTM", widen=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    **options: Any,
) -> list[Tensor]:
    return run_lstm((x, Weights(w), Weights(r), bias, lengths), [h, c], peepholes, **options)
