"""Hypothesis strategies for valid nodes of every operator family, and for small graphs."""

import math

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from support.drawing import ANY, FLOATS, NUMBERS, SIGNED, Drawing

FAMILIES, CHAINABLE = {}, []
_END = 2**63 - 1


def family(chains=False):
    """One that `chains` is smooth, so that rounding before it cannot change its result much."""

    def register(add):
        FAMILIES[add.__name__] = add
        CHAINABLE.extend([add] * chains)
        return add

    return register


@family(chains=3)
def unary(g):
    name = g.pick(
        (
            "Relu Neg Abs Tanh Sigmoid Erf Sin Cos Atan Softplus Softsign Elu Selu LeakyRelu "
            "HardSigmoid HardSwish Gelu Mish Celu Asinh Identity"
        ).split()
    )
    g.node(
        name,
        g.operand(name, FLOATS + SIGNED if name in ("Relu", "Neg", "Abs") else FLOATS),
        alpha=g.pick([None, 0.3, 1.5]),
        approximate=g.pick(["none", "tanh"]),
    )


@family()
def special_values(g):
    name = g.pick(
        (
            "Floor Ceil Round Sign Exp Log Sqrt Reciprocal IsNaN IsInf Tanh Sigmoid Erf Sin Cos "
            "Relu Abs Sinh Acos"
        ).split()
    )
    specials = [
        np.nan,
        np.inf,
        -np.inf,
        0,
        -0.0,
        0.5,
        -0.5,
        1.5,
        2.5,
        1e-3,
        1,
        -1,
        9,
        -9,
        3e4,
        -100,
    ]
    g.node(name, g.tensor(g.rng.choice(specials, [g.size(), g.size()]), g.dtype_for(name, FLOATS)))


@family(chains=4)
def binary(g):
    name = g.pick(["Add", "Mul", "Sub", "Max", "Min", "Sum", "Mean"])
    assume(g.opset > 7 or name in ("Add", "Mul", "Sub"))
    x = g.operand(name, NUMBERS)
    g.node(name, *g.pick([lambda y: (x, y), lambda y: (y, x)])(g.partner(x)))


@family()
def division(g):
    name = g.pick(["Div", "Mod", "Pow"])
    x = g.operand(
        name,
        NUMBERS if name != "Pow" else [*FLOATS, "int32", "int64"],
        **({"low": 1, "high": 3} if name == "Pow" else {}),
    )
    low, high = g.pick([(1, 3), (-3, -1)][: 1 + (g.dtype(x).kind != "u" and name != "Pow")])
    g.node(name, x, g.partner(x, low=low, high=high), fmod=int(g.dtype(x).kind == "f" or g.flag()))


@family()
def logic(g):
    name = g.pick(
        (
            "Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd BitwiseXor "
            "BitShift Where"
        ).split()
    )
    x = g.operand(name)
    g.node(
        name,
        *[g.partner(x, "bool", grows=False)] * (name == "Where"),
        x,
        g.partner(x),
        direction=g.pick(["LEFT", "RIGHT"]),
    )


@family(chains=1)
def clip(g):
    x = g.operand("Clip", NUMBERS)
    if g.opset < 11:
        return g.node("Clip", x, min=g.pick([None, -1.0]), max=g.pick([None, 2.0]))
    g.node("Clip", x, *(g.option(bound, g.dtype(x)) if g.flag() else "" for bound in (1, 3)))


@family()
def cast(g):
    x = g.operand("Cast", low=0, high=100)
    g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(g.pick(ANY))))


@family(chains=3)
def transpose(g):
    x = g.operand("Transpose", ranks=range(6))
    g.node("Transpose", x, perm=g.pick([g.order(len(g.shape(x))), None]))


@family(chains=3)
def reshape(g):
    x = g.operand("Reshape", empty=False)
    rest, sizes = math.prod(g.shape(x)), []
    for _ in range(g.number(0, 3)):
        sizes.append(g.pick([n for n in range(1, min(rest, 80) + 1) if rest % n == 0]))
        rest //= sizes[-1]
    sizes.insert(g.number(0, len(sizes)), g.pick([rest, -1]))
    g.node(
        "Reshape",
        x,
        shape=[
            0 if [n] == g.shape(x)[at : at + 1] and g.flag() else n for at, n in enumerate(sizes)
        ],
    )


@family(chains=2)
def shape_arithmetic(g):
    x = g.operand("Reshape", ranks=[2, 3, 4], empty=False)
    shape, ints = g.node("Shape", x), lambda *items: g.tensor(items, np.int64, constant=True)
    first, second = (g.node("Gather", shape, ints(at)) for at in g.order(len(g.shape(x)))[:2])
    pieces = g.pick([[first, second], [g.node("Mul", first, second)]])
    g.node("Reshape", x, g.node("Concat", *pieces, ints(-1), axis=0))


@family(chains=2)
def unit_axes(g):
    name = g.pick(["Squeeze", "Unsqueeze", "Flatten"])
    x = g.operand(name)
    rank, units = len(g.shape(x)), [at for at, n in enumerate(g.shape(x)) if n == 1]
    if name == "Unsqueeze":
        return g.node(name, x, axes=g.order(rank + (count := g.number(1, 2)))[:count])
    g.node(
        name,
        x,
        axes=(g.pick([units[-1:], None]) or None) if name == "Squeeze" else None,
        axis=g.number(0, rank),
    )


@family(chains=1)
def repeat(g):
    name = g.pick(["Expand", "Tile"])
    x = g.operand(name, ranks=[1, 2, 3])
    sizes = [g.pick([1, n] if n != 1 else [1, 4, 0]) for n in g.shape(x)]
    g.node(name, x, shape=[2] * g.flag() + sizes, repeats=[g.number(0, 2) or 3 for _ in sizes])


@family(chains=1)
def blocks(g):
    name, side = g.pick(["DepthToSpace", "SpaceToDepth"]), g.number(1, 3)
    factors = [1, side * side, 1, 1] if name == "DepthToSpace" else [1, 1, side, side]
    x = g.random(
        [g.number(1, 5) * factor for factor in factors[:3]] + [g.size(False) * factors[3]],
        g.dtype_for(name, ANY),
    )
    g.node(name, x, blocksize=side, mode=g.pick(["DCR", "CRD"]))


@family(chains=2)
def slices(g):
    x = g.operand("Slice", ranks=range(1, 5))
    axes = g.axes(len(g.shape(x)))
    steps = [g.pick([1, 1, 2, -1, 3, -2] if g.opset >= 10 else [1]) for _ in axes]
    starts = [g.pick([0, 1, -1, 2, -3, 100][:: 1 if step > 0 else -1]) for step in steps]
    ends = [g.pick([_END, -1, 3, 20, 0] if step > 0 else [-_END - 1, 0, -4, 1]) for step in steps]
    # onnx.reference and onnxruntime both depart from the specification for a start before the axis.
    assume(
        all(
            start + g.shape(x)[axis] >= 0
            for start, axis, step in zip(starts, axes, steps)
            if step < 0
        )
    )
    g.node("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


@family(chains=2)
def concat(g):
    x = g.operand("Concat", ranks=range(1, 5))
    axis, shape = g.axis(x), g.shape(x)
    shape[axis] = g.size()
    g.node(
        "Concat",
        *g.pick([lambda y: (x, y), lambda y: (y, x, x)])(g.random(shape, g.dtype(x))),
        axis=axis,
    )


@family(chains=1)
def split(g):
    x = g.operand("Split", ranks=range(1, 5))
    axis = g.axis(x)
    first = g.number(0, g.shape(x)[axis])
    g.node("Split", x, outputs=2, axis=axis, split=[first, g.shape(x)[axis] - first])


@family(chains=1)
def pad(g):
    x = g.operand("Pad", ranks=range(1, 5), empty=False)
    mode = g.pick(["constant", "constant", "edge", "reflect", "wrap"][: 4 + (g.opset >= 19)])
    g.node(
        "Pad",
        x,
        mode=mode,
        value=1.5,
        pads=[g.number(0, min(n - 1, 3) if mode != "constant" else 2) for n in g.shape(x) * 2],
    )


def _indices(g, size, shape):
    return g.tensor(
        g.rng.integers(-size * (g.opset >= 11), size, shape), g.pick([np.int64, np.int32])
    )


@family(chains=2)
def gather(g):
    name = g.pick(["Gather", "GatherElements", "GatherND"])
    x = g.operand(name, ranks=range(1, 4), empty=False)
    axis, shape = g.axis(x), g.shape(x)
    if name == "GatherND":
        indexed = shape[: g.number(1, len(shape))]
        return g.node(
            name,
            x,
            g.tensor(
                g.rng.integers(0, indexed, [g.size(False), 2, len(indexed)]), fixed_shape=True
            ),
        )
    sizes = [g.size() if at == axis % len(shape) else n for at, n in enumerate(shape)]
    g.node(
        name,
        x,
        _indices(
            g,
            shape[axis],
            sizes if name == "GatherElements" else g.pick([[], [1], [3], [2, 4], [0]]),
        ),
        axis=axis,
    )


@family()
def scatter(g):
    name = g.pick(["ScatterElements", "ScatterND"])
    x = g.operand(name, NUMBERS, ranks=range(1, 4), empty=False)
    shape, reduction = (
        g.shape(x),
        g.pick(["none", "add", "mul", "max", "min"]) if g.opset >= 18 else "none",
    )
    rows = np.array(g.order(shape[0])[: g.number(1, shape[0])])
    indices = (
        rows[:, None]
        if name == "ScatterND"
        else np.broadcast_to(rows, [*shape[:0:-1], len(rows)]).T
    )
    g.node(
        name,
        x,
        g.tensor(indices, fixed_shape=True),
        g.random([len(rows), *shape[1:]], g.dtype(x)),
        reduction=reduction,
    )


@family()
def search(g):
    name = g.pick(["TopK", "ArgMax", "ArgMin", "NonZero", "Hardmax", "Trilu", "Unique", "Compress"])
    # onnxruntime has Hardmax only in float32, and onnx.reference ignores its meaning before 13.
    types = ["float32"] if name == "Hardmax" else NUMBERS
    x = g.operand(name, types, ranks=[1] if name == "Unique" else [2, 3], empty=False)
    axis = g.axis(x)
    count, extra = (
        g.number(1, g.shape(x)[axis]),
        [g.random([g.shape(x)[axis]], "bool")] * (name == "Compress"),
    )
    options = {
        "largest": g.flag(),
        "keepdims": g.flag(),
        "select_last_index": g.flag(),
        "upper": g.flag(),
        "sorted": int(name == "TopK" or g.flag()),
    }
    g.node(
        name,
        x,
        *extra,
        outputs={"TopK": 2, "Unique": 4}.get(name, 1),
        axis=axis,
        K=[count],
        k=count - 2 * (name == "Trilu"),
        **options,
    )


@family(chains=3)
def reduction(g):
    name = "Reduce" + g.pick("Sum Mean Max Min L1 L2 SumSquare LogSumExp".split())
    x = g.operand(
        name,
        FLOATS + ["int32", "int64"] * (name[6:] in ("Sum", "Max", "Min", "L1")),
        range(1, 5),
        empty=name == "ReduceSum",
    )
    g.node(name, x, axes=g.pick([g.axes(len(g.shape(x))), None]), keepdims=g.flag())


@family(chains=1)
def running_sum(g):
    x = g.operand("CumSum", ["float32", "float64", "int32", "int64"], range(1, 4))
    g.node("CumSum", x, axis=g.axis(x), exclusive=g.flag(), reverse=g.flag())


@family(chains=2)
def softmax(g):
    name = g.pick(["Softmax", "LogSoftmax"])
    x = g.operand(name, FLOATS, range(1, 5), empty=False)
    g.node(name, x, axis=g.axis(x))


@family(chains=3)
def matmul(g):
    x = g.operand("MatMul", [*FLOATS, "int32", "int64"], range(1, 5))
    *batch, depth = g.shape(x)
    shape = g.pick(
        [[depth, g.size()], [*(g.pick([n, 1]) for n in batch[:-1]), depth, g.size()], [depth]]
    )
    g.node("MatMul", x, g.random(shape, g.dtype(x), -1, 1))


@family(chains=1)
def gemm(g):
    x, swap_a, swap_b = g.operand("Gemm", FLOATS, [2], empty=False), g.flag(), g.flag()
    (rows, depth), columns = g.shape(x)[:: -1 if swap_a else 1], g.size(False)
    b = g.random([depth, columns][:: -1 if swap_b else 1], g.dtype(x), -1, 1)
    c = g.random(g.pick([[columns], [rows, 1], [rows, columns], []]), g.dtype(x))
    g.node(
        "Gemm",
        x,
        b,
        c,
        transA=swap_a,
        transB=swap_b,
        alpha=g.pick([1.0, 0.5]),
        beta=g.pick([1.0, 2.0]),
    )


@family()
def einsum(g):
    equation = g.pick(
        [
            "ij,jk->ik",
            "bij,bkj->bki",
            "ii->i",
            "ij->",
            "i,j",
            "abc,cd,db->a",
            "...ij,...j->...i",
            "iji,k->kj",
        ]
    )
    sizes, dtype = (
        {label: g.number(1, 5) for label in equation},
        g.dtype_for("Einsum", ["float32", "float64", "int32"]),
    )
    terms = equation.split("->")[0].replace("...", ".").split(",")
    g.node(
        "Einsum",
        *(g.random([sizes[label] for label in term], dtype) for term in terms),
        equation=equation,
    )


@family(chains=1)
def attention(g):
    q = g.operand("MatMul", ["float32"], [3, 4], empty=False)
    (*batch, length, depth), keys = g.shape(q), g.size(False)
    scores = g.node("MatMul", q, g.random([*batch, depth, keys], "float32", -0.3, 0.3))
    scores = (
        g.node(
            "Add", scores, g.random(g.pick([[keys], [length, keys], [*batch, 1, keys]]), "float32")
        )
        if g.flag()
        else scores
    )
    g.node(
        "MatMul",
        g.node("Softmax", scores, axis=len(batch) + 1),
        g.random([*batch, keys, g.size(False)], "float32"),
    )


def _window(g, sizes, dilates=True):
    kernel = [g.number(1, min(n, 4)) for n in sizes]
    dilations = [g.number(1, 2) if dilates and 2 * k <= n else 1 for n, k in zip(sizes, kernel)]
    options = {
        "kernel_shape": kernel,
        "strides": [g.pick([1, 1, 2, 3]) for _ in sizes],
        "dilations": dilations,
    }
    if (
        max(dilations) == 1
        and all(map(int.__le__, options["strides"], kernel))
        and not g.number(0, 3)
    ):
        return options | {"auto_pad": g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return options | {
        "pads": [g.number(0, k - 1) if max(dilations) == 1 else 0 for k in kernel * 2]
    }


@family(chains=4)
def convolution(g):
    name = g.pick(["Conv", "Conv", "ConvTranspose"])
    x = g.operand(name, ["float32"], [4, 3, 5][::-1], empty=False)
    _, channels, *sizes = g.shape(x)
    groups = g.pick([1, *(n for n in (channels, 2, 3) if channels % n == 0)])
    window, each = _window(g, sizes), g.pick([1, 1, 3, 20, 33][: 3 if groups > 3 else 5])
    shape = [groups * each, channels // groups] if name == "Conv" else [channels, each]
    if name == "ConvTranspose":
        window["output_padding"] = [
            g.number(0, n - 1) * ("pads" in window) for n in window["strides"]
        ]
    weights = g.random(
        shape + window["kernel_shape"], "float32", -0.3, 0.3, constant=g.number(0, 3) < 3
    )
    g.node(
        name,
        x,
        weights,
        g.random([groups * each], "float32") if g.flag() else "",
        group=groups,
        **window,
    )


@family()
def wide_convolution(g):
    kernel, channels = g.pick([[3, 3], [3], [7], [4], [11]]), g.pick([32, 48])
    sizes = [g.number(11, 18) if kernel[1:] else g.number(60, 150) for _ in kernel]
    x, w = (
        g.random([1, channels, *sizes], "float32", constant=False),
        g.random([g.pick([32, 37]), channels, *kernel], "float32", -0.1, 0.1, constant=True),
    )
    g.node(
        "Conv",
        x,
        w,
        pads=[g.number(0, 2)] * 2 * len(kernel),
        dilations=[1 if kernel[1:] else g.number(1, 3) for _ in kernel],
    )


@family(chains=2)
def pooling(g):
    name = g.pick(["MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"])
    x = g.operand(name, ["float32", "float32", "uint8", "int8"], [5, 3, 4], empty=False)
    window, indices = _window(g, g.shape(x)[2:]), name == "MaxPool" and not g.chained and g.flag()
    g.node(
        name,
        x,
        outputs=1 + indices,
        ceil_mode=int("pads" in window and name != "LpPool" and g.flag()),
        count_include_pad=g.flag(),
        **window,
    )


@family(chains=3)
def normalization(g):
    name = g.pick(
        ["BatchNormalization", "LayerNormalization", "InstanceNormalization", "RMSNormalization"]
    )
    x = g.operand(name, ["float32"], [3, 4], empty=False)
    axis = g.axis(x)
    shape = g.shape(x)[axis:] if name[0] in "LR" else g.shape(x)[1:2]
    constant = g.number(0, 3) < 3
    g.node(
        name,
        x,
        *(
            g.random(shape, "float32", 0.5, 2, constant=constant)
            for _ in range({"B": 4, "R": 1}.get(name[0], 2))
        ),
        axis=axis,
        epsilon=0.1,
    )


@family(chains=1)
def resize(g):
    assume(g.opset >= 13)
    x, mode = (
        g.operand("Resize", ["float32"], [4], empty=False),
        g.pick(["nearest", "linear", "cubic"]),
    )
    transform = g.pick(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    # Powers of two, so that no coordinate is a tie in one precision and not in another.
    scales = [1, 1, *(g.pick([2, 4, 1, 0.5][: 3 + (n > 1)]) for n in g.shape(x)[2:])]
    by_sizes = mode != "nearest" and g.flag()
    assume(mode != "nearest" or transform != "align_corners")
    target = (
        ["", g.option([*g.shape(x)[:2], g.number(1, 9), g.number(1, 9)])]
        if by_sizes
        else [g.option(scales, np.float32)]
    )
    rounding = g.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    g.node(
        "Resize",
        x,
        "",
        *target,
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=rounding,
        exclude_outside=int(mode == "cubic" and g.flag()),
    )


@family()
def grid_sample(g):
    x = g.operand("GridSample", ["float32"], [4], empty=False)
    grid, modes = (
        g.random([g.shape(x)[0], 3, 4, 2], "float32", -1.4, 1.4),
        ["nearest", *(f"{'bi' * (g.opset < 20)}{m}" for m in ("linear", "cubic"))],
    )
    g.node(
        "GridSample",
        x,
        grid,
        mode=g.pick(modes),
        padding_mode=g.pick(["zeros", "border", "reflection"]),
        align_corners=g.flag(),
    )


@family()
def quantization(g):
    name, small = (
        g.pick(["QuantizeLinear", "DequantizeLinear", "MatMulInteger", "ConvInteger"]),
        g.pick(["uint8", "int8"]),
    )
    assume(g.opset >= 13)
    if name == "MatMulInteger":
        depth, other = g.pick([4, 8, 36, 5]), g.pick(["uint8", "int8"])
        a, b = (
            g.random([g.size(False), depth], small, -100, 100),
            g.random([depth, g.size(False)], other, -60, 60),
        )
        return g.node(name, a, b, g.random([], small), g.random([], other))
    if name == "ConvInteger":
        x, w = g.random([1, 3, 6, 5], "uint8", 0, 255), g.random([4, 3, 3, 2], "uint8", 0, 255)
        return g.node(name, x, w, g.random([], "uint8"), g.random([], "uint8"), pads=[1, 0, 1, 1])
    x = g.random([g.size(False), g.size(False)], "float32" if name[0] == "Q" else small, -90, 90)
    shape = g.pick([[], g.shape(x)[1:]])
    g.node(
        name, x, g.tensor(2.0 ** g.rng.integers(-2, 2, shape), np.float32), g.random(shape, small)
    )


@family()
def recurrent(g):
    name, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, steps, batch, depth, hidden = (
        g.pick(["forward", "reverse", "bidirectional"]),
        *(g.number(1, 4) for _ in range(4)),
    )
    count = 1 + (direction == "bidirectional")
    shapes = (
        [steps, batch, depth],
        [count, gates * hidden, depth],
        [count, gates * hidden, hidden],
        [count, 2 * gates * hidden],
    )
    inputs = [g.random(shape, "float32", -1, 1) for shape in shapes]
    inputs += [
        g.random([batch], "int32", 1, steps) if g.flag() else "",
        g.random([count, batch, hidden], "float32") if g.flag() else "",
    ]
    g.node(
        name,
        *inputs,
        outputs=2,
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=g.flag(),
    )


def _body(inputs, nodes, outputs):
    def declare(name):
        return helper.make_tensor_value_info(
            name, {"i": 7, "c": 9}.get(name[0], 1), [] if name[0] in "ic" else None
        )

    return helper.make_graph(
        [helper.make_node(*node[:3], **dict(node[3:])) for node in nodes],
        "body",
        list(map(declare, inputs)),
        list(map(declare, outputs)),
    )


@family()
def control_flow(g):
    assume(g.opset >= 11)
    x, kind = g.operand("Relu", ["float32"], [1, 2], empty=False), g.pick(["If", "Loop", "Scan"])
    step = g.pick([("Add", ["v", "v"], ["w"]), ("Concat", ["v", "v"], ["w"], ("axis", 0))])
    if kind == "If":
        yes = _body([], [("Identity", [x], ["v"]), step], ["w"])
        return g.node(
            "If",
            g.random([], "bool"),
            then_branch=yes,
            else_branch=_body([], [("Neg", [x], ["u"])], ["u"]),
        )
    if kind == "Scan":
        body = _body(
            ["v", "row"], [("Add", ["v", "row"], ["w"]), ("Neg", ["w"], ["u"])], ["w", "u"]
        )
        return g.node(
            "Scan",
            g.random(g.shape(x)[1:], "float32"),
            x,
            outputs=2,
            body=body,
            num_scan_inputs=1,
            scan_input_directions=[g.flag()],
        )
    stop = [
        ("Constant", [], ["i_last"], ("value", numpy_helper.from_array(np.int64(g.number(0, 4))))),
        ("Less", ["i", "i_last"], ["c2"]),
    ]
    body = _body(["i", "c", "v"], [step, *stop, ("ReduceMax", ["w"], ["u"])], ["c2", "w", "u"])
    g.node("Loop", g.option(g.number(1, 4)), g.option(True, bool), x, outputs=2, body=body)


@family()
def sequence(g):
    x = g.operand("SplitToSequence", ["float32", "int64"], [2, 3], empty=False)
    items = g.node("SplitToSequence", x, axis=0, keepdims=g.flag())
    count = g.shape(x)[0]
    item = g.node("SequenceAt", items, g.option(g.number(-count, count - 1)))
    items = g.node("SequenceInsert", items, item, g.option(g.number(-count, count - 1)))
    g.node(
        "ConcatFromSequence",
        g.node("SequenceErase", items, g.option(g.number(0, count))),
        axis=0,
        new_axis=g.flag(),
    )


@family()
def signal(g):
    assume(g.opset >= 21)
    length, parts, inverse = g.pick([1, 4, 6, 16, 130]), g.number(1, 2), g.flag()
    x = g.random([2, length, parts], "float32", -1, 1)
    g.node("DFT", x, axis=1, inverse=inverse, onesided=int(parts == 1 and not inverse and g.flag()))


@family()
def strings(g):
    assume(g.opset >= 21)

    def words():
        return g.tensor(g.rng.choice(["a b", "", "ab", "c,d e"], g.pick([[3], [2, 1]])), object)

    name = g.pick(["StringConcat", "RegexFullMatch", "Equal"])
    g.node(name, *(words() for _ in range(1 + (name != "RegexFullMatch"))), pattern="a.*")


@family()
def detection(g):
    assume(g.opset >= 17)
    count = g.number(1, 9)
    if g.flag():
        boxes, scores = g.random([2, count, 4], "float32", 0, 4), g.random([2, 2, count], "float32")
        options = (
            g.option([g.number(1, 5)]),
            g.option([0.2], np.float32),
            g.option([-1], np.float32),
        )
        return g.node("NonMaxSuppression", boxes, scores, *options, center_point_box=g.flag())
    regions = g.tensor(np.sort(g.rng.uniform(0, 8, [count, 2, 2]), 1).reshape(count, 4), np.float32)
    inputs = g.random([2, 3, 7, 6], "float32"), regions, g.random([count], "int64", 0, 1)
    g.node("RoiAlign", *inputs, output_height=2, output_width=3, sampling_ratio=g.number(0, 2))


@family()
def loss(g):
    name = g.pick(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    x = g.operand(name, ["float32"], [2, 3], empty=False)
    batch, classes, *rest = g.shape(x)
    weights = g.random([classes], "float32", 1, 2) if g.flag() else ""
    g.node(
        name,
        x,
        g.random([batch, *rest], "int64", 0, classes - 1),
        weights,
        reduction=g.pick(["none", "sum", "mean"]),
    )


@st.composite
def nodes(draw, name):
    drawing = Drawing(draw)
    FAMILIES[name](drawing)
    return drawing.finished()


@st.composite
def graphs(draw):
    drawing = Drawing(draw, chained=True)
    for _ in range(drawing.number(2, 7)):
        drawing.pick(CHAINABLE)(drawing)
    return drawing.finished()
