"""RNN, GRU and LSTM: one loop over time for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from onnx_lower.dialects.dtypes import I64
from onnx_lower.dialects.errors import quoted
from onnx_lower.dialects.sizes import Truth
from onnx_lower.lowering import (
    Size,
    Tensor,
    cat,
    lowers,
    require,
    require_all,
    scan,
    stack,
    where,
    zeros,
)
from onnx_lower.lowering.operators import activations as named

Activation: TypeAlias = Callable[[Tensor], Tensor]

# The function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "relu": (Tensor.relu, {}),
    "tanh": (Tensor.tanh, {}),
    "sigmoid": (Tensor.sigmoid, {}),
    "softsign": (named.softsign, {}),
    "softplus": (named.softplus, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, {"alpha": 1, "beta": 1}),
    "leakyrelu": (named.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (named.thresholded_relu, {"alpha": 1}),
    "hardsigmoid": (named.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (named.elu, {"alpha": 1}),
}


@dataclass
class _Direction:
    """What a cell needs of one direction."""

    index: int
    recurrence: Tensor  # [hidden, gates * hidden]
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clipped: Activation


# Takes a step's projected input and the states; gives the new states, the output first.
Cell: TypeAlias = Callable[[_Direction, Tensor, Sequence[Tensor]], list[Tensor]]


def _activation(name: str, parameters: dict[str, Iterator[float]]) -> Activation:
    require(name.lower() in _ACTIVATIONS, f"unknown activation {quoted(name)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    return partial(
        function, **{key: next(parameters[key], value) for key, value in defaults.items()}
    )


def _recur(
    cell: Cell,
    gates: int,
    default_activations: Sequence[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    x, w, r, bias, lengths = inputs
    require(direction in ("forward", "foward", "reverse", "bidirectional"), "direction is invalid")
    steps, batch, _ = (x := x.transpose(0, 1) if layout else x).sizes(rank=3)
    count, hidden, each = (
        1 + (direction == "bidirectional"),
        r.sizes(rank=3)[2],
        len(default_activations),
    )
    for weights in w, r:
        fits = (weights.sizes(rank=3)[0] == count) & (weights.shape[1] == gates * hidden)
        require(
            fits & (hidden == (hidden_size or hidden)),
            "the weights do not fit the direction and size",
        )
    parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    functions = [
        _activation(name, parameters) for name in activations or [*default_activations] * count
    ]
    require(len(functions) >= each * count, f"it needs {each * count} activations")
    bias = zeros([count, 2 * gates * hidden], x.dtype) if bias is None else bias
    states = [
        zeros([count, batch, hidden], x.dtype) if s is None else s.transpose(0, 1) if layout else s
        for s in initial
    ]
    for state in states:
        require(state.sizes(rank=3)[1] == batch, "an initial state does not fit the batch")
    if lengths is not None:
        require_all((lengths >= 0) & (lengths <= steps), "a sequence length is out of range")
    outputs = []
    for index in range(count):
        input_bias, recurrence_bias = bias.at(0, index).chunks(2)
        setup = _Direction(
            index,
            r.at(0, index).transpose(),
            recurrence_bias,
            functions[index * each : (index + 1) * each],
            lambda gate: gate if clip is None else gate.clamp(-clip, clip),
        )
        projected = x @ w.at(0, index).transpose() + input_bias
        backwards = direction == "reverse" or index == 1
        outputs.append(
            _run(
                partial(cell, setup),
                projected,
                [s.at(0, index) for s in states],
                lengths,
                backwards,
            )
        )
    y, *finals = (
        stack(parts, 1 if at == 0 or layout else 0) for at, parts in enumerate(zip(*outputs))
    )
    return [y.permute(2, 0, 1, 3) if layout else y, *finals]


def _run(
    cell: Any, projected: Tensor, states: list[Tensor], lengths: Tensor | None, backwards: bool
) -> list[Tensor]:
    projected = projected.flip(0) if backwards else projected
    steps = projected.shape[0]

    def step(number: Size, carried: Sequence[Tensor]) -> tuple[Truth, list[Tensor], list[Tensor]]:
        old = carried[0].chunks(len(states))
        new = cell(projected.at(0, number), old)
        if lengths is None:
            return True, [cat(new, 1)], new[:1]
        active = (lengths.to(I64) > (steps - 1 - number if backwards else number)).unsqueeze(1)
        return True, [where(active, cat(new, 1), carried[0])], [where(active, new[0], 0)]

    # The states travel as one tensor: carried apart, with unknown sizes, IREE gets them wrong.
    (final,), (y,) = scan(steps, True, [cat(states, 1)], step)
    return [y.flip(0) if backwards else y, *final.chunks(len(states))]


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
        return [
            d.activations[0](d.clipped(projected + states[0] @ d.recurrence + d.recurrence_bias))
        ]

    return _recur(cell, 1, ["Tanh"], (x, w, r, bias, lengths), [h], **options)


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
        (f, g), (h,), (xz, xr, xn) = d.activations, states, projected.chunks(3)
        hz, hr, hn = (h @ d.recurrence + d.recurrence_bias).chunks(3)
        update, reset = f(d.clipped(xz + hz)), f(d.clipped(xr + hr))
        if linear_before_reset:
            hn = reset * hn
        else:
            hn = (reset * h) @ d.recurrence.chunks(3)[2] + d.recurrence_bias.chunks(3)[2]
        return [(1 - update) * g(d.clipped(xn + hn)) + update * h]

    return _recur(cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [h], **options)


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
    *,
    input_forget: bool,
    **options: Any,
) -> list[Tensor]:
    def cell(d: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        (f, g, squash), (h, c) = d.activations, states
        gates = (projected + h @ d.recurrence + d.recurrence_bias).chunks(
            4
        )  # input, output, forget, cell

        def gate(index: int, c: Tensor) -> Tensor:
            peephole = None if peepholes is None else peepholes.at(0, d.index).chunks(3)[index]
            return f(d.clipped(gates[index] if peephole is None else gates[index] + peephole * c))

        c = (1 - gate(0, c) if input_forget else gate(2, c)) * c + gate(0, c) * g(
            d.clipped(gates[3])
        )
        return [gate(1, c) * squash(c), c]

    return _recur(cell, 4, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [h, c], **options)
