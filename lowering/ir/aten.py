"""Every torch op as an object, typed for the tensor proxy.

`op(aten.slice, x, dim=0, start=1, end=5, step=1)` builds one, and `y.made_by(aten.slice)` gives
its operands back by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from onnx_lower.dialects.torch import OPS, operands
from onnx_lower.dialects.torch.record import TorchOp

if TYPE_CHECKING:
    from onnx_lower.lowering.ir.tensor import Tensor
else:
    Tensor = object  # the proxy's methods need this module

_P = ParamSpec("_P")
_Operands = TypeVar("_Operands")


def _op(name: str, typed: Callable[_P, _Operands]) -> TorchOp[_P, _Operands]:
    assert OPS[name].operands is getattr(typed, "__origin__", typed), name
    return cast("TorchOp[_P, _Operands]", OPS[name])


# Elementwise.
abs = _op("aten.abs", operands.Unary[Tensor])
neg = _op("aten.neg", operands.Unary[Tensor])
sign = _op("aten.sign", operands.Unary[Tensor])
relu = _op("aten.relu", operands.Unary[Tensor])
floor = _op("aten.floor", operands.Unary[Tensor])
ceil = _op("aten.ceil", operands.Unary[Tensor])
round = _op("aten.round", operands.Unary[Tensor])
sqrt = _op("aten.sqrt", operands.Unary[Tensor])
exp = _op("aten.exp", operands.Unary[Tensor])
expm1 = _op("aten.expm1", operands.Unary[Tensor])
log = _op("aten.log", operands.Unary[Tensor])
log1p = _op("aten.log1p", operands.Unary[Tensor])
sin = _op("aten.sin", operands.Unary[Tensor])
cos = _op("aten.cos", operands.Unary[Tensor])
tan = _op("aten.tan", operands.Unary[Tensor])
asin = _op("aten.asin", operands.Unary[Tensor])
acos = _op("aten.acos", operands.Unary[Tensor])
atan = _op("aten.atan", operands.Unary[Tensor])
sinh = _op("aten.sinh", operands.Unary[Tensor])
cosh = _op("aten.cosh", operands.Unary[Tensor])
tanh = _op("aten.tanh", operands.Unary[Tensor])
asinh = _op("aten.asinh", operands.Unary[Tensor])
acosh = _op("aten.acosh", operands.Unary[Tensor])
atanh = _op("aten.atanh", operands.Unary[Tensor])
erf = _op("aten.erf", operands.Unary[Tensor])
sigmoid = _op("aten.sigmoid", operands.Unary[Tensor])
logical_not = _op("aten.logical_not", operands.Unary[Tensor])
bitwise_not = _op("aten.bitwise_not", operands.Unary[Tensor])
add = _op("aten.add.Tensor", operands.Binary[Tensor])
sub = _op("aten.sub.Tensor", operands.Binary[Tensor])
mul = _op("aten.mul.Tensor", operands.Binary[Tensor])
div = _op("aten.div.Tensor", operands.Binary[Tensor])
truncating_div = _op("aten.div.Tensor_mode", operands.Binary[Tensor])
pow = _op("aten.pow.Tensor_Tensor", operands.Binary[Tensor])
remainder = _op("aten.remainder.Tensor", operands.Binary[Tensor])
fmod = _op("aten.fmod.Tensor", operands.Binary[Tensor])
maximum = _op("aten.maximum", operands.Binary[Tensor])
minimum = _op("aten.minimum", operands.Binary[Tensor])
logical_and = _op("aten.logical_and", operands.Binary[Tensor])
logical_or = _op("aten.logical_or", operands.Binary[Tensor])
bitwise_and = _op("aten.bitwise_and.Tensor", operands.Binary[Tensor])
bitwise_or = _op("aten.bitwise_or.Tensor", operands.Binary[Tensor])
bitwise_xor = _op("aten.bitwise_xor.Tensor", operands.Binary[Tensor])
bitwise_left_shift = _op("aten.bitwise_left_shift.Tensor", operands.Binary[Tensor])
bitwise_right_shift = _op("aten.bitwise_right_shift.Tensor", operands.Binary[Tensor])
eq = _op("aten.eq.Tensor", operands.Binary[Tensor])
ne = _op("aten.ne.Tensor", operands.Binary[Tensor])
lt = _op("aten.lt.Tensor", operands.Binary[Tensor])
le = _op("aten.le.Tensor", operands.Binary[Tensor])
gelu = _op("aten.gelu", operands.Gelu[Tensor])
where = _op("aten.where.self", operands.Where[Tensor])
to_dtype = _op("aten.to.dtype", operands.Conversion[Tensor])
view_dtype = _op("aten.view.dtype", operands.Conversion[Tensor])

# Creation.
full = _op("aten.full", operands.Full)
tensor = _op("aten.tensor", operands.Vector)
arange = _op("aten.arange.start_step", operands.Arange)
rand = _op("aten.rand", operands.Random)
randn = _op("aten.randn", operands.Random)

# Movement.
view = _op("aten.view", operands.Reshape[Tensor])
broadcast_to = _op("aten.broadcast_to", operands.Reshape[Tensor])
flatten = _op("aten.flatten.using_ints", operands.Flatten[Tensor])
unflatten = _op("aten.unflatten.int", operands.Unflatten[Tensor])
unsqueeze = _op("aten.unsqueeze", operands.OnAxis[Tensor])
squeeze = _op("aten.squeeze.dim", operands.OnAxis[Tensor])
permute = _op("aten.permute", operands.OnAxes[Tensor])
flip = _op("aten.flip", operands.OnAxes[Tensor])
slice = _op("aten.slice.Tensor", operands.Slice[Tensor])
slice_scatter = _op("aten.slice_scatter", operands.SliceScatter[Tensor])
cat = _op("aten.cat", operands.Cat[Tensor])
pad = _op("aten.constant_pad_nd", operands.Pad[Tensor])

# Indexing.
index_select = _op("aten.index_select", operands.Gather[Tensor])
gather = _op("aten.gather", operands.Gather[Tensor])
scatter = _op("aten.scatter.src", operands.Scatter[Tensor])
scatter_reduce = _op("aten.scatter_reduce.two", operands.ScatterReduce[Tensor])
index = _op("aten.index.Tensor_hacked_twin", operands.Index[Tensor])
index_put = _op("aten.index_put.hacked_twin", operands.IndexPut[Tensor])
nonzero = _op("aten.nonzero", operands.Unary[Tensor])
topk = _op("aten.topk", operands.TopK[Tensor])
unique = _op("aten.unique_dim", operands.OnAxis[Tensor])

# Reductions.
sum = _op("aten.sum.dim_IntList", operands.Sum[Tensor])
mean = _op("aten.mean.dim", operands.Reduction[Tensor])
amax = _op("aten.amax", operands.Reduction[Tensor])
amin = _op("aten.amin", operands.Reduction[Tensor])
prod = _op("aten.prod.dim_int", operands.Prod[Tensor])
argmax = _op("aten.argmax", operands.Position[Tensor])
argmin = _op("aten.argmin", operands.Position[Tensor])
cumsum = _op("aten.cumsum", operands.Running[Tensor])
cumprod = _op("aten.cumprod", operands.Running[Tensor])
softmax = _op("aten._softmax", operands.OnAxis[Tensor])
log_softmax = _op("aten._log_softmax", operands.OnAxis[Tensor])
layer_norm = _op("aten.layer_norm", operands.LayerNorm[Tensor])

# Products and windows.
matmul = _op("aten.matmul", operands.Binary[Tensor])
attention = _op("aten.scaled_dot_product_attention", operands.Attention[Tensor])
convolution = _op("aten.convolution", operands.Convolution[Tensor])
max_pool2d = _op("aten.max_pool2d", operands.MaxPool[Tensor])
max_pool3d = _op("aten.max_pool3d", operands.MaxPool[Tensor])
avg_pool2d = _op("aten.avg_pool2d", operands.AveragePool[Tensor])
avg_pool3d = _op("aten.avg_pool3d", operands.AveragePool[Tensor])
det = _op("aten.linalg_det", operands.Unary[Tensor])
view_as_complex = _op("aten.view_as_complex", operands.Unary[Tensor])
view_as_real = _op("aten.view_as_real", operands.Unary[Tensor])
fft = _op("aten.fft_fft", operands.Fft[Tensor])

# Quantization.
quantize = _op("onnx_lower.quantize", operands.Quantization[Tensor])
dequantize = _op("onnx_lower.dequantize", operands.Quantization[Tensor])
rescale = _op("onnx_lower.rescale", operands.Rescale[Tensor])
table = _op("onnx_lower.table", operands.Table[Tensor])
quantize_per_tensor = _op("quantized_decomposed.quantize_per_tensor", operands.PerTensor[Tensor])
quantize_per_channel = _op("quantized_decomposed.quantize_per_channel", operands.PerChannel[Tensor])
dequantize_per_tensor = _op(
    "quantized_decomposed.dequantize_per_tensor", operands.PerTensor[Tensor]
)
dequantize_per_channel = _op(
    "quantized_decomposed.dequantize_per_channel", operands.PerChannel[Tensor]
)

# Scalars.
add_int = _op("aten.add.int", operands.Integers)
sub_int = _op("aten.sub.int", operands.Integers)
mul_int = _op("aten.mul.int", operands.Integers)
floordiv_int = _op("aten.floordiv.int", operands.Integers)
min_int = _op("prim.min.int", operands.Integers)
max_int = _op("prim.max.int", operands.Integers)
eq_int = _op("aten.eq.int", operands.Integers)
ne_int = _op("aten.ne.int", operands.Integers)
ge_int = _op("aten.ge.int", operands.Integers)
and_bool = _op("aten.__and__.bool", operands.Truths)
or_bool = _op("aten.__or__.bool", operands.Truths)
size = _op("aten.size.int", operands.OnAxis[Tensor])
item = _op("aten.item", operands.Unary[Tensor])
truth = _op("aten.Bool.Tensor", operands.Unary[Tensor])
runtime_assert = _op("runtime.assert", operands.Assertion)

# Sequences, optionals and casts.
list_construct = _op("prim.ListConstruct", operands.Elements[Tensor])
list_item = _op("aten.__getitem__.t", operands.ListItem)
list_length = _op("aten.len.t", operands.Held[Tensor])
list_chain = _op("aten.add.t", operands.Lists)
list_slice = _op("aten.slice.t", operands.ListSlice)
is_present = _op("aten.__isnot__", operands.Held[Tensor])
unwrap = _op("prim.unchecked_cast", operands.Held[Tensor])
derefine = _op("derefine", operands.Held[Tensor])
static_cast = _op("tensor_static_info_cast", operands.Held[Tensor])

# What torch cannot say.
string_concat = _op("onnx_lower.string_concat", operands.Binary[Tensor])
lookup = _op("onnx_lower.lookup", operands.Binary[Tensor])
string_case = _op("onnx_lower.string_case", operands.StringCase[Tensor])
string_split = _op("onnx_lower.string_split", operands.StringSplit[Tensor])
regex_match = _op("onnx_lower.regex_match", operands.RegexMatch[Tensor])
tokenize = _op("onnx_lower.tokenize", operands.Tokenize[Tensor])
parse_number = _op("onnx_lower.parse_number", operands.Conversion[Tensor])
format_number = _op("onnx_lower.format_number", operands.Unary[Tensor])
decode_image = _op("onnx_lower.decode_image", operands.DecodeImage[Tensor])
map_entries = _op("onnx_lower.map_entries", operands.MapEntries)
