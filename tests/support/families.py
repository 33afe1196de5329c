"""A small graph from each family of operators: its inputs, its constants and its nodes."""

from support import values

IMAGE = "float[N,4,H,W] x"
WEIGHTS = {
    "w": values(6, 2, 3, 2),
    "g": values(4),
    "u": values(1, 12, 4),
    "r": values(1, 12, 4, seed=1),
}
FAMILIES = {
    "layout": (IMAGE, "", 'a = DepthToSpace<blocksize=2, mode="CRD">(x) y = Transpose(a)'),
    "broadcasting": (
        "bool[H,one] c, float[one,W] a, float[H,W] b",
        "",
        "d = Where(c, a, b) y = Mul(d, a)",
    ),
    "activations": (IMAGE, "", "a = Gelu(x) b = Selu(a) y = Softmax<axis=1>(b)"),
    "slicing": (
        IMAGE,
        "<int64[1] s={-1}, int64[1] e={-9}, int64[8] p={0,0,1,2,0,0,2,1}>",
        'a = Slice(x, s, e, s, s) y = Pad<mode="edge">(a, p)',
    ),
    "indexing": (
        IMAGE,
        "<int64[2,2] i={-1,0,2,2}>",
        "a = Gather<axis=1>(x, i) y = Flatten<axis=2>(a)",
    ),
    "reductions": (IMAGE, "<int64[2] r2={0,2}>", "a = ReduceL2(x, r2) y = ArgMax<axis=1>(a)"),
    "powers": ("float[H] x", "", "z = Sub(x, x) y = Pow(z, z)"),
    "matrices": ("float[N,H,W] a, float[W,L] b", "", "y = MatMul(a, b)"),
    "convolution": (
        IMAGE,
        "",
        "a = Conv<group=2, pads=[1,0,0,1]>(x, w) y = MaxPool<kernel_shape=[2,2]>(a)",
    ),
    "normalization": (IMAGE, "", "y = InstanceNormalization(x, g, g)"),
    "resize": ("float[1,2,5,7] x", "<float[4] s={1,1,1.5,2}>", 'y = Resize<mode="linear">(x, , s)'),
    "quantization": (
        IMAGE,
        "<float s={0.0371}, int8 z={3}>",
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
    ),
    "recurrent": ("float[5,2,4] x", "", "y = GRU<hidden_size=4>(x, u, r)"),
    "lstm": (
        "float[H,N,3] x, float[1,16,3] a, float[1,16,4] b",
        "",
        "y = LSTM<hidden_size=4>(x, a, b)",
    ),
    "attention": ("float[1,2,5,8] x", "", "y = Attention<is_causal=1>(x, x, x)"),
    "signal": ("float[2,12,1] x", "", "y = DFT(x)"),
}
