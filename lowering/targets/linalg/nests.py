"""Writes a nest as one of linalg's named ops, or as a `linalg.generic`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.loops.nest import (
    Affine,
    Apply,
    Load,
    Nest,
    Number,
    Position,
    Scalar,
    counters,
    evaluated_at,
    indices_in,
    scalars_in,
)
from onnx_lower.dialects.sizes import Size, same
from onnx_lower.dialects.torch.record import Shape, TensorInfo
from onnx_lower.lowering.targets.linalg.tensors import TensorWriter, Typed
from onnx_lower.lowering.targets.text import dictionary


class _Operand(NamedTuple):
    value: Typed
    indices: tuple[Affine, ...]
    dtype: DType


def _fits_a_map(index: Affine | Scalar) -> bool:
    """Tiling takes every index to rise with its loops, from 0."""
    is_affine = isinstance(index, Affine) and same(index.offset, 0)
    return is_affine and all(isinstance(by, int) and by > 0 for _, by in index.terms)  # type: ignore[union-attr]


def _listed(values: Sequence[Typed]) -> str:
    return f"({', '.join(x.name for x in values)} : {', '.join(x.type for x in values)})"


def _integers(values: Sequence[Size]) -> str:
    return f"dense<{list(values)}> : tensor<{len(values)}xi64>"


class NestWriter(TensorWriter):
    def _map(self, count: int, indices: Sequence[Affine]) -> str:
        results = [
            " + ".join(f"d{loop}{f' * {by}' * (not same(by, 1))}" for loop, by in index.terms)
            for index in indices
        ]
        loops = ", ".join(f"d{loop}" for loop in range(count))
        aliases = self.module.aliases
        text = f"affine_map<({loops}) -> ({', '.join(results)})>"
        return aliases.setdefault(text, f"#map{len(aliases)}")

    def _operand(self, load: Load, sizes: Shape) -> _Operand:
        """No map has a constant: an axis that is read at 0 gets a unit loop, or is dropped."""
        x, indices = load.source, [index for index in load.indices if isinstance(index, Affine)]
        kept: dict[int, Affine] = {}
        first = 0
        for axis, index in enumerate(indices):
            if not index.terms:
                end = min(
                    [loop for later in indices[axis:] for loop, _ in later.terms],
                    default=len(sizes),
                )
                used = [loop for other in indices for loop, _ in other.terms]
                units = [at for at in range(first, end) if same(sizes[at], 1) and at not in used]
                index = counters(len(sizes))[units[0]] if units else index
            if index.terms:
                kept[axis], first = index, max(first, index.terms[0][0] + 1)
        value = self.typed(x)
        if len(kept) < x.rank:
            value = self.reshaped(value, x, tuple([x.shape[axis] for axis in kept]))
        return _Operand(value, tuple([Affine(index.terms) for index in kept.values()]), x.dtype)

    def _operands(self, nest: Nest, scalars: Sequence[Scalar]) -> dict[object, _Operand]:
        """By load. A loop that nothing else gives a size to gets an empty tensor for that."""
        operands: dict[object, _Operand] = {
            load: self._operand(load, nest.sizes)
            for load in scalars
            if isinstance(load, Load) and all(map(_fits_a_map, load.indices))
        }
        sized = {index.loop for operand in operands.values() for index in operand.indices}
        if unsized := [loop for loop in nest.reduced if loop not in sized]:
            extent = self.empty(TensorInfo([nest.sizes[loop] for loop in unsized], nest.dtype))
            loops = counters(len(nest.sizes))
            operands[None] = _Operand(extent, tuple([loops[at] for at in unsized]), nest.dtype)
        return operands

    def _position(self, index: Affine) -> str:
        parts = [] if index.terms and same(index.offset, 0) else [self.size(index.offset)]
        for loop, by in index.terms:
            counter = self.pure(f"linalg.index {loop} : index")
            parts.append(
                counter if same(by, 1) else self.on_sizes("arith.muli", counter, self.size(by))
            )
        while len(parts) > 1:
            parts.append(self.on_sizes("arith.addi", parts.pop(), parts.pop()))
        return parts[0]

    def _scalar(self, scalar: Scalar, names: Mapping[Scalar, str]) -> str:
        if isinstance(scalar, Apply):
            self.locate(scalar.origin)
            operands, last = [names[x] for x in scalar.operands], scalar.operands[-1]
            known = last.value if isinstance(last, Number) else None
            return self.applied(scalar.op, operands, last.dtype, scalar.dtype, known)
        if isinstance(scalar, Number):
            return self.number(scalar.value, scalar.dtype)
        if isinstance(scalar, Position):
            return self.as_element(self._position(scalar.index))
        indices = [
            self._position(index) if isinstance(index, Affine) else self.as_index(names[index])
            for index in scalar.indices
        ]
        source = self.typed(scalar.source)
        return self.pure(f"tensor.extract {source.name}[{', '.join(indices)}] : {source.type}")

    def _hoist_sizes(self, nest: Nest) -> None:
        for index in indices_in(nest):
            if not isinstance(index.offset, int):
                self.size(index.offset)

    def _generic(self, nest: Nest, start: Typed, attributes: Mapping[str, object]) -> str:
        scalars, count = list(scalars_in(nest.value)), len(nest.sizes)
        by_load = self._operands(nest, scalars)
        operands = {operand: self.fresh("in") for operand in by_load.values()}
        self._hoist_sizes(nest)
        written = [counters(count)[loop] for loop in nest.written if loop is not None]
        maps = [*(self._map(count, x.indices) for x in operands), self._map(count, written)]
        kinds = ('"parallel"' if loop in nest.written else '"reduction"' for loop in range(count))
        inputs = f" ins{_listed([x.value for x in operands])}" if operands else ""
        (result,) = self.open(
            1,
            f"linalg.generic {{indexing_maps = [{', '.join(maps)}], "
            f"iterator_types = [{', '.join(kinds)}]}}{inputs} outs{_listed([start])}"
            f"{' attrs =' * bool(attributes)}{dictionary(attributes)} {{",
        )
        element, total = self.element(nest.dtype), self.fresh("out")
        arguments = [f"{name}: {self.element(x.dtype)}" for x, name in operands.items()]
        self.line(f"^bb0({', '.join([*arguments, f'{total}: {element}'])}):")
        with self.region():
            names: dict[Scalar, str] = {}
            for scalar in scalars:
                is_operand = scalar in by_load
                names[scalar] = (
                    operands[by_load[scalar]] if is_operand else self._scalar(scalar, names)
                )
            value, self.location = names[nest.value], ""
            if nest.combine:
                value = self.applied(nest.combine, [total, value], nest.dtype, nest.dtype)
            self.line(f"linalg.yield {value} : {element}")
        self.line(f"}} -> {start.type}{self.location}")
        return result

    def _named(self, nest: Nest, start: Typed, attributes: Mapping[str, object]) -> str:
        loads = [scalar for scalar in scalars_in(nest.value) if isinstance(scalar, Load)]
        operands = [operand.value for operand in self._operands(nest, loads).values()]
        windows = [i.terms for i in loads[0].indices if isinstance(i, Affine) and len(i.terms) == 2]
        if nest.name == "quantized_matmul":  # xDSL's plain one would multiply in 8 bits
            operands += [Typed(self.number(0, nest.dtype), self.element(nest.dtype))] * 2
        if windows:
            strides, dilations = zip(*((output[1], tap[1]) for output, tap in windows))
            attributes = {
                "dilations": _integers(dilations),
                "strides": _integers(strides),
                **attributes,
            }
        return self.emit(
            f"linalg.{nest.name}{dictionary(attributes)} ins{_listed(operands)} "
            f"outs{_listed([start])} -> {start.type}"
        )

    def _permutation(self, nest: Nest) -> list[int] | None:
        """If a transpose is all that the nest is."""
        load = nest.value
        if nest.combine or not isinstance(load, Load) or len(load.indices) != len(nest.sizes):
            return None
        loops = [index.loop if isinstance(index, Affine) else None for index in load.indices]
        is_transpose = set(loops) == set(nest.written) and loops != list(nest.written)
        return [loops.index(loop) for loop in nest.written] if is_transpose else None

    def nest(self, nest: Nest, attributes: Mapping[str, object]) -> Typed:
        like = TensorInfo(nest.shape, nest.dtype)
        start = self.empty(like)
        if 0 in like.static_shape:
            return start
        if nest.initial is not None:
            axes = dict(zip(nest.written, counters(like.rank)))
            loops = [axes.get(loop, Affine()) for loop in range(len(nest.sizes))]
            start = self.nest(Nest.map(like.shape, evaluated_at(nest.initial, loops)), {})
        if isinstance(nest.value, Number) and not nest.combine and not attributes:
            filler = Typed(self.number(nest.value.value, nest.dtype), self.element(nest.dtype))
            text = f"linalg.fill ins{_listed([filler])} outs{_listed([start])} -> {start.type}"
            return Typed(self.pure(text), start.type)
        if nest.name:
            return Typed(self._named(nest, start, attributes), start.type)
        if not attributes and (order := self._permutation(nest)):
            assert isinstance(nest.value, Load)
            before = tuple([like.static_shape[order.index(axis)] for axis in range(like.rank)])
            x = self.cast(self.typed(nest.value.source), self.tensor_type(before, like.dtype))
            source = _listed([x])
            text = f"linalg.transpose ins{source} outs{_listed([start])} permutation = {order}"
            return Typed(self.emit(text), start.type)
        return Typed(self._generic(nest, start, attributes), start.type)
