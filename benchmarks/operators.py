"""Each operator on a large input, beside onnxruntime: operators.py [ENGINE] [NAME ...]"""

import sys

from common import inputs_for, model_from, race

X, I, B = "float[1024,1024]", "int32[1024,1024]", "bool[1024,1024]"  # noqa: E741
IMAGE, BYTES, WORDS = "float[4,32,96,96]", "uint8[4,32,96,96]", "string[20000]"
WINDOW = "<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
QUANTIZED = "<float s={0.1}, uint8 z={3}>"

# Operators, inputs and constants, what follows the operator's name, and perhaps its outputs.
TABLE = [
    (
        "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
        "HardSigmoid "
        "HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization Mish Neg "
        "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign "
        "Sqrt Tan Tanh "
        "ThresholdedRelu Transpose Flatten Trilu ArgMax ArgMin NonZero EyeLike Dropout Bernoulli "
        "RandomNormalLike RandomUniformLike Multinomial",
        f"({X} x)",
        "(x)",
    ),
    (
        "Add Sub Mul Div Pow Max Min Sum Mean Equal Less Greater LessOrEqual GreaterOrEqual "
        "PRelu MatMul Gemm",
        f"({X} x, {X} w)",
        "(x, w)",
    ),
    ("Mod BitwiseAnd BitwiseOr BitwiseXor Div", f"({I} x, {I} w)", "(x, w)"),
    ("BitShift", "(uint32[1024,1024] x, uint32[1024,1024] w)", '<direction="LEFT">(x, w)'),
    ("And Or Xor", f"({B} x, {B} w)", "(x, w)"),
    ("Not", f"({B} x)", "(x)"),
    ("BitwiseNot", f"({I} x)", "(x)"),
    ("Where", f"({B} c, {X} x, {X} w)", "(c, x, w)"),
    ("Clip", f"({X} x) <float a={{0.2}}, float b={{0.7}}>", "(x, a, b)"),
    ("Cast", f"({X} x)", "<to=10>(x)"),
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
        "ReduceProd ReduceSum ReduceSumSquare Unsqueeze",
        f"({X} x) <int64[1] a={{1}}>",
        "(x, a)",
    ),
    ("CumSum", f"({X} x) <int64 a={{1}}>", "(x, a)"),
    ("TopK", f"({X} x) <int64[1] k={{10}}>", "(x, k)", "y, z"),
    ("Unique", f"({X} x)", "(x)"),
    ("Det", "(float[2000,8,8] x)", "(x)"),
    ("Einsum", "(float[16,128,128] x, float[16,128,128] w)", '<equation="bij,bkj->bik">(x, w)'),
    ("Concat", f"({X} x, {X} w)", "<axis=1>(x, w)"),
    ("Split", f"({X} x)", "<axis=1, num_outputs=2>(x)", "y, z"),
    ("Slice", f"({X} x) <int64[2] a={{1,1}}, int64[2] b={{999,999}}>", "(x, a, b)"),
    ("Tile Expand", "(float[1,1024] x) <int64[2] r={1024,1}>", "(x, r)"),
    ("Reshape", f"({X} x) <int64[1] s={{-1}}>", "(x, s)"),
    ("ConstantOfShape", "() <int64[2] s={1024,1024}>", "(s)"),
    ("Range", "(float b) <float a={-1000000}, float c={1}>", "(a, b, c)"),
    *(
        ("Pad", f"({X} x) <int64[4] p={{3,3,3,3}}>", f'<mode="{mode}">(x, p)')
        for mode in ("constant", "reflect")
    ),
    ("Gather", f"({X} x, int64[1024] i)", "(x, i)"),
    ("GatherElements", f"({X} x, int64[1024,1024] i)", "(x, i)"),
    ("GatherND", f"({X} x, int64[200000,2] i)", "(x, i)"),
    (
        "ScatterElements",
        f"({X} x, int64[512,1024] i, float[512,1024] u)",
        '<reduction="add">(x, i, u)',
    ),
    ("ScatterND", f"({X} x, int64[200000,2] i, float[200000] u)", "(x, i, u)"),
    ("OneHot", "(int64[16384] i) <int64 d={64}, float[2] v={0,1}>", "(i, d, v)"),
    ("Compress", f"({X} x, bool[1024] c)", "<axis=1>(x, c)"),
    ("ReverseSequence", "(float[64,64,256] x, int64[64] n)", "(x, n)"),
    ("DepthToSpace SpaceToDepth", f"({IMAGE} x)", "<blocksize=2>(x)"),
    ("MaxPool AveragePool LpPool", f"({IMAGE} x)", f"{WINDOW}(x)"),
    ("MaxPool", f"({IMAGE} x)", f"{WINDOW}(x)", "y, z"),
    ("MaxUnpool", f"({IMAGE} x, int64[4,32,96,96] i)", "<kernel_shape=[2,2], strides=[2,2]>(x, i)"),
    (
        "GlobalAveragePool GlobalMaxPool GlobalLpPool MeanVarianceNormalization",
        f"({IMAGE} x)",
        "(x)",
    ),
    ("LRN", f"({IMAGE} x)", "<size=5>(x)"),
    ("Conv ConvTranspose", f"({IMAGE} x, float[32,32,3,3] w)", "(x, w)"),
    ("Conv", f"({IMAGE} x, float[32,1,3,3] w)", "<group=32>(x, w)"),
    ("DeformConv", "(float[1,16,66,66] x, float[16,16,3,3] w, float[1,18,64,64] o)", "(x, w, o)"),
    ("Col2Im", "(float[4,288,2116] x) <int64[2] i={48,48}, int64[2] b={3,3}>", "(x, i, b)"),
    ("BatchNormalization", f"({IMAGE} x, float[32] g)", "(x, g, g, g, g)"),
    ("InstanceNormalization", f"({IMAGE} x, float[32] g)", "(x, g, g)"),
    ("GroupNormalization", f"({IMAGE} x, float[32] g)", "<num_groups=8>(x, g, g)"),
    ("LayerNormalization RMSNormalization", f"({X} x, float[1024] g)", "(x, g)"),
    *(
        ("Resize", f"({IMAGE} x) <float[4] s={{1,1,2,2}}>", f'<mode="{mode}">(x, , s)')
        for mode in ("nearest", "linear", "cubic")
    ),
    ("GridSample", f"({IMAGE} x, float[4,96,96,2] g)", "(x, g)"),
    ("AffineGrid", "(float[8,2,3] t) <int64[4] s={8,3,256,256}>", "(t, s)"),
    (
        "RoiAlign",
        "(float[64,32,32,32] x, float[200,4] r, int64[200] i)",
        "<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=30.0>(x, r, i)",
    ),
    (
        "NonMaxSuppression",
        "(float[1,4000,4] b, float[1,4,4000] s) <int64[1] n={100}, float[1] t={0.5}>",
        "(b, s, n, t)",
    ),
    *(
        (name, f"(float[64,16,256] x, float[1,{gates * 256},256] w)", "<hidden_size=256>(x, w, w)")
        for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    ),
    ("Attention", "(float[2,8,256,64] x)", "<is_causal=1>(x, x, x)"),
    ("RotaryEmbedding", "(float[2,8,1024,64] x, float[2,1024,32] c)", "(x, c, c)"),
    (
        "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
        "(float[16384,64] x, int64[16384] i)",
        "(x, i)",
    ),
    ("DFT", "(float[512,1024,1] x)", "(x)"),
    ("STFT", "(float[1,160000,1] x, float[400] w) <int64 s={160}>", "(x, s, w)"),
    ("QuantizeLinear", f"({X} x) {QUANTIZED}", "(x, s, z)"),
    ("DequantizeLinear", f"({BYTES} x) {QUANTIZED}", "(x, s, z)"),
    ("DynamicQuantizeLinear", f"({X} x)", "(x)", "y, s, z"),
    ("MatMulInteger", "(uint8[512,512] x, int8[512,512] w)", "(x, w)"),
    ("QLinearMatMul", f"(uint8[512,512] x) {QUANTIZED}", "(x, s, z, x, s, z, s, z)"),
    ("ConvInteger", f"({BYTES} x, uint8[32,32,3,3] w)", "(x, w)"),
    ("QLinearConv", f"({BYTES} x, uint8[32,32,3,3] w) {QUANTIZED}", "(x, s, z, w, s, z, s, z)"),
    ("SplitToSequence", "(float[200,4096] x)", "(x)"),
    ("StringConcat", f"({WORDS} x)", "(x, x)"),
    ("StringSplit", f"({WORDS} x)", '<delimiter="1">(x)', "y, z"),
    ("RegexFullMatch", f"({WORDS} x)", '<pattern="1.*">(x)'),
    (
        "TfIdfVectorizer",
        "(int64[256,256] x)",
        '<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1, '
        "ngram_counts=[0,2], ngram_indexes=[0,1,2,3], pool_int64s=[1,2,3,4,5,6]>(x)",
    ),
    (
        "ai.onnx.ml.LabelEncoder",
        "(int64[1024,1024] x)",
        "<keys_int64s=[1,5,9], values_int64s=[7,8,9]>(x)",
    ),
    ("ai.onnx.ml.Binarizer", f"({X} x)", "(x)"),
]


def cases(wanted):
    for names, signature, call, *outputs in TABLE:
        inputs, _, constants = signature.partition(")")
        results = outputs[0] if outputs else "y"
        for name in (name for name in names.split() if name in wanted or not wanted):
            model = model_from(
                f"{inputs}) => ({results}) {constants} {{ {results} = {name}{call} }}",
                opset=21 if name in ("Bernoulli", "GlobalLpPool", "RoiAlign") else 23,
            )
            yield f"{name} {call}"[:34] + " +" * len(outputs), model, inputs_for(model)


if __name__ == "__main__":
    engine, *wanted = sys.argv[1:] or ["interpreter"]
    race(cases(wanted), [engine, "onnxruntime"], seconds=0.05)
