"""Writes the ops of the `tensor` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnx_lower.dialects.dtypes import I64, DType
from onnx_lower.dialects.loops.nest import Affine, Load
from onnx_lower.dialects.sizes import Size, Term, product
from onnx_lower.dialects.torch.movement import pad_pairs
from onnx_lower.dialects.torch.operands import Cat, Pad, Slice, SliceScatter, Vector
from onnx_lower.dialects.torch.record import Shape, TensorInfo, replaced
from onnx_lower.lowering.ir import aten
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.lowering.targets.linalg.scalars import ScalarWriter
from onnx_lower.lowering.targets.shapes import view_groups
from onnx_lower.lowering.torch_to_loops import NESTS
from onnx_lower.lowering.torch_to_loops.table import number


class Typed(NamedTuple):
    name: str
    type: str


def _reassociation(groups: Sequence[Shape]) -> list[list[int]]:
    ends = accumulate(map(len, groups), initial=0)
    return [list(range(start, end)) for start, end in pairwise(ends)]


def _merged(group: Shape) -> int | None:
    """MLIR's rule: it is known if all the parts are."""
    sizes = [size for size in group if isinstance(size, int)]
    return int(product(sizes)) if len(sizes) == len(group) else None  # type: ignore[arg-type]


class TensorWriter(ScalarWriter):
    def typed(self, x: Tensor) -> Typed:
        return Typed(self.name(x), self.type_of(x))

    def cast(self, x: Typed, wanted: str) -> Typed:
        if x.type == wanted:
            return x
        return Typed(self.pure(f"tensor.cast {x.name} : {x.type} to {wanted}"), wanted)

    def mixed(self, sizes: Sequence[Size]) -> str:
        return f"[{', '.join(str(n) if isinstance(n, int) else self.size(n) for n in sizes)}]"

    def empty(self, like: TensorInfo) -> Typed:
        sizes = ", ".join([self.size(size) for size in like.shape if isinstance(size, Term)])
        of = self.type_of(like)
        return Typed(self.pure(f"tensor.empty({sizes}) : {of}"), of)

    def first_element(self, x: Tensor) -> str:
        zeros = ", ".join([self.size(0)] * x.rank)
        return self.pure(f"tensor.extract {self.name(x)}[{zeros}] : {self.type_of(x)}")

    def scalar(self, value: Size | float, dtype: DType) -> str:
        if isinstance(value, Term):
            return self.converted(self.as_element(self.size(value)), I64, dtype)
        return self.number(number(value, dtype).value, dtype)  # type: ignore[union-attr]

    def reshaped(self, x: Typed, like: TensorInfo, shape: Shape) -> Typed:
        """At most one collapse, and then at most one expansion."""
        wanted = self.type_of(TensorInfo(shape, like.dtype))
        if not shape:
            units = self.cast(x, self.tensor_type((1,) * like.rank, like.dtype))
            text = f"tensor.collapse_shape {units.name} [] : {units.type} into {wanted}"
            return Typed(self.pure(text), wanted) if like.rank else x
        if not like.rank:  # xDSL has no expansion of a scalar
            element = self.pure(f"tensor.extract {x.name}[] : {x.type}")
            units_type = self.tensor_type((1,) * len(shape), like.dtype)
            made = self.pure(f"tensor.from_elements {element} : {units_type}")
            return self.cast(Typed(made, units_type), wanted)
        old, new = zip(*view_groups(like.shape, shape))
        if len(old) < like.rank:
            of = self.tensor_type(tuple(map(_merged, old)), like.dtype)
            text = f"tensor.collapse_shape {x.name} {_reassociation(old)} : {x.type} into {of}"
            x = Typed(self.pure(text), of)
        x = self.cast(x, self.tensor_type(tuple(map(_merged, new)), like.dtype))
        if len(new) == len(shape):
            return x
        sizes = f"{_reassociation(new)} output_shape {self.mixed(shape)}"
        return Typed(
            self.pure(f"tensor.expand_shape {x.name} {sizes} : {x.type} into {wanted}"), wanted
        )

    def _region_of(self, part: Slice[Tensor], like: TensorInfo) -> str:
        """Offsets, sizes and strides."""
        load = NESTS[aten.slice](part, like).value
        assert isinstance(load, Load)
        indices = [index for index in load.indices if isinstance(index, Affine)]
        lists = [i.offset for i in indices], like.shape, [i.terms[0][1] for i in indices]
        return " ".join(map(self.mixed, lists))

    def slice(self, part: Slice[Tensor], result: Tensor) -> Typed:
        x, of = self.typed(part.input), self.type_of(result)
        where = self._region_of(part, result)
        return Typed(self.emit(f"tensor.extract_slice {x.name}{where} : {x.type} to {of}"), of)

    def slice_scatter(self, scatter: SliceScatter[Tensor], _: Tensor) -> Typed:
        x, patch = self.typed(scatter.input), self.typed(scatter.src)
        if 0 in scatter.src.static_shape:
            return x
        where = self._region_of(Slice(scatter.input, *scatter[2:]), scatter.src)
        text = f"tensor.insert_slice {patch.name} into {x.name}{where} : {patch.type} into {x.type}"
        return Typed(self.emit(text), x.type)

    def cat(self, cat: Cat[Tensor], result: Tensor) -> Typed:
        assert isinstance(cat.tensors, tuple)
        axis = result.axis(cat.dim)
        parts = [
            self.cast(
                self.typed(x),
                self.type_of(TensorInfo(replaced(result.shape, axis, x.shape[axis]), x.dtype)),
            )
            for x in cat.tensors
        ]
        names, types = (", ".join(column) for column in zip(*parts))
        of = self.type_of(result)
        return Typed(self.emit(f"tensor.concat dim({axis}) {names} : ({types}) -> {of}"), of)

    def pad(self, pad: Pad[Tensor], result: Tensor) -> Typed:
        x, pairs = self.typed(pad.input), pad_pairs(pad.pad, result.rank)
        known = [
            size + low + high if all(isinstance(n, int) for n in (size, low, high)) else None
            for size, (low, high) in zip(pad.input.shape, pairs)
        ]
        of, filler = (
            self.tensor_type(tuple(known), result.dtype),
            self.scalar(pad.value, result.dtype),
        )
        low, high = map(self.mixed, zip(*pairs))
        (name,) = self.open(1, f"tensor.pad {x.name} low{low} high{high} {{")
        self.line(f"^bb0({', '.join(f'{self.fresh()}: index' for _ in pairs)}):")
        self.line(f"  tensor.yield {filler} : {self.element(result.dtype)}")
        self.line(f"}} : {x.type} to {of}{self.location}")
        return Typed(name, of)

    def vector(self, vector: Vector, result: Tensor) -> Typed:
        elements = ", ".join([self.scalar(size, vector.dtype) for size in vector.data])
        of = self.type_of(result)
        return Typed(self.pure(f"tensor.from_elements {elements} : {of}"), of)
