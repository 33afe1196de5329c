"""Each op's operands, with their types. The names are torch's, but `self` is `input`.

`T` is whatever stands for a tensor. Trailing operands that are fixed in our subset are left out.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeAlias, TypeVar

from onnx_lower.dialects.dtypes import DType
from onnx_lower.dialects.sizes import Size, Truth
from onnx_lower.dialects.torch.record import Shape, ValueInfo

T = TypeVar("T")
Axes: TypeAlias = tuple[int, ...]
PerAxis: TypeAlias = tuple[int, ...]  # one value for each spatial axis


class Unary(NamedTuple, Generic[T]):
    input: T


class Binary(NamedTuple, Generic[T]):
    input: T
    other: T


class Gelu(NamedTuple, Generic[T]):
    input: T
    approximate: str


class Where(NamedTuple, Generic[T]):
    condition: T
    input: T
    other: T


class Conversion(NamedTuple, Generic[T]):
    input: T
    dtype: DType


class Full(NamedTuple):
    size: Shape
    fill_value: Size | float
    dtype: DType


class Vector(NamedTuple):
    data: Shape
    dtype: DType


class Arange(NamedTuple):
    start: Size
    end: Size
    step: int
    dtype: DType


class Random(NamedTuple):
    size: Shape
    dtype: DType


class Reshape(NamedTuple, Generic[T]):
    input: T
    size: Shape


class Flatten(NamedTuple, Generic[T]):
    input: T
    start_dim: int
    end_dim: int


class Unflatten(NamedTuple, Generic[T]):
    input: T
    dim: int
    sizes: Shape


class OnAxis(NamedTuple, Generic[T]):
    input: T
    dim: int


class OnAxes(NamedTuple, Generic[T]):
    input: T
    dims: Axes


class Slice(NamedTuple, Generic[T]):
    input: T
    dim: int
    start: Size
    end: Size
    step: int


class SliceScatter(NamedTuple, Generic[T]):
    input: T
    src: T
    dim: int
    start: Size
    end: Size
    step: int


class Cat(NamedTuple, Generic[T]):
    tensors: tuple[T, ...] | ValueInfo
    dim: int


class Pad(NamedTuple, Generic[T]):
    input: T
    pad: Shape
    value: Size | float


class Gather(NamedTuple, Generic[T]):
    input: T
    dim: int
    index: T  # type: ignore[assignment]


class Scatter(NamedTuple, Generic[T]):
    input: T
    dim: int
    index: T  # type: ignore[assignment]
    src: T


class ScatterReduce(NamedTuple, Generic[T]):
    input: T
    dim: int
    index: T  # type: ignore[assignment]
    src: T
    reduce: str


class Index(NamedTuple, Generic[T]):
    input: T
    indices: tuple[T, ...]


class IndexPut(NamedTuple, Generic[T]):
    input: T
    indices: tuple[T, ...]
    values: T


class TopK(NamedTuple, Generic[T]):
    input: T
    k: Size
    dim: int
    largest: bool


class Reduction(NamedTuple, Generic[T]):
    input: T
    dim: Axes
    keepdim: bool


class Sum(NamedTuple, Generic[T]):
    input: T
    dim: Axes
    keepdim: bool
    dtype: DType


class Prod(NamedTuple, Generic[T]):
    input: T
    dim: int
    keepdim: bool
    dtype: DType


class Position(NamedTuple, Generic[T]):
    input: T
    dim: int
    keepdim: bool


class Running(NamedTuple, Generic[T]):
    input: T
    dim: int
    dtype: DType


class LayerNorm(NamedTuple, Generic[T]):
    input: T
    normalized_shape: tuple[int, ...]
    weight: T
    bias: T
    eps: float


class Attention(NamedTuple, Generic[T]):
    query: T
    key: T
    value: T
    attn_mask: T | None
    dropout_p: float
    is_causal: bool
    scale: float


class Convolution(NamedTuple, Generic[T]):
    input: T
    weight: T
    bias: T | None
    stride: PerAxis
    padding: PerAxis
    dilation: PerAxis
    transposed: bool
    output_padding: PerAxis
    groups: int


class MaxPool(NamedTuple, Generic[T]):
    input: T
    kernel_size: PerAxis
    stride: PerAxis
    padding: PerAxis
    dilation: PerAxis


class AveragePool(NamedTuple, Generic[T]):
    input: T
    kernel_size: PerAxis
    stride: PerAxis
    padding: PerAxis
    ceil_mode: bool
    count_include_pad: bool


class Fft(NamedTuple, Generic[T]):
    input: T
    n: int | None
    dim: int


class Quantization(NamedTuple, Generic[T]):
    input: T
    scale: T
    zero_point: T
    axis: int
    block_size: int  # or 0


class PerTensor(NamedTuple, Generic[T]):
    input: T
    scale: float
    zero_point: int
    quant_min: int
    quant_max: int
    dtype: DType | int  # torch's number for it, where it is the input's type


class PerChannel(NamedTuple, Generic[T]):
    input: T
    scales: T
    zero_points: T
    axis: int
    quant_min: int
    quant_max: int
    dtype: DType | int


class Rescale(NamedTuple, Generic[T]):
    input: T
    scale: T
    zero_point: T


class Table(NamedTuple, Generic[T]):
    input: T
    table: T


class Integers(NamedTuple):
    a: Size
    b: Size


class Truths(NamedTuple):
    a: Truth
    b: Truth


class Assertion(NamedTuple):
    condition: Truth
    message: str


class Held(NamedTuple, Generic[T]):
    input: T | ValueInfo | None


class Elements(NamedTuple, Generic[T]):
    elements: tuple[T | ValueInfo, ...]


class ListItem(NamedTuple):
    input: ValueInfo
    idx: Size


class Lists(NamedTuple):
    a: ValueInfo
    b: ValueInfo


class ListSlice(NamedTuple):
    input: ValueInfo
    start: Size
    end: Size


class StringCase(NamedTuple, Generic[T]):
    input: T
    upper: bool


class StringSplit(NamedTuple, Generic[T]):
    input: T
    delimiter: str
    limit: int


class RegexMatch(NamedTuple, Generic[T]):
    input: T
    pattern: str


class Tokenize(NamedTuple, Generic[T]):
    input: T
    expressions: T
    separates: bool
    shortest: int
    mark: bool
    filler: str


class DecodeImage(NamedTuple, Generic[T]):
    input: T
    grey: bool


class MapEntries(NamedTuple):
    input: ValueInfo
    values: bool
    dtype: DType
