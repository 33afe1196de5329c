"""Small whole workloads with constant weights, beside onnxruntime: workloads.py [BATCH]"""

import sys

import numpy as np
from common import inputs_for, model_from, race
from onnx import numpy_helper

RNG = np.random.default_rng(0)
SAME = "pads=[1,1,1,1]"


def built(inputs, body, **constants):
    """A tuple stands for random weights of that shape."""
    model = model_from(f"({inputs}) => (y) {{ {body} }}", opset=21)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = np.float32(RNG.standard_normal(value) / np.sqrt(np.prod(value[1:])))
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def recurrent(batch, name, gates):
    body = f"y = {name}<hidden_size=32>(x, w, r)"
    return built(f"float[200,{batch},16] x", body, w=(1, gates * 32, 16), r=(1, gates * 32, 32))


def lstm_in_a_loop(batch):
    state = f"float[1,{batch},32]"
    step = f"""step(int64 i, bool go, {state} h, {state} c) => (bool on, h2, c2, out) {{
        on = Identity(go) row = Gather(x, i) one = Unsqueeze(row, zero)
        all, h2, c2 = LSTM<hidden_size=32>(one, w, r, , , h, c) out = Identity(h2) }}"""
    body = f"last, cell, y = Loop(n, yes, s, s)<body={step}>"
    constants = {"n": 200, "yes": True, "zero": [0], "w": (1, 128, 16), "r": (1, 128, 32)}
    return built(f"float[200,{batch},16] x, {state} s", body, **constants)


def detector(batch):
    body = f"""a = Conv<{SAME}, strides=[2,2]>(x, w0) b = Relu(a)
        c = Conv<{SAME}, strides=[2,2]>(b, w1) d = Relu(c) e = Conv(d, w2) f = Reshape(e, flat)
        corners, logits = Split<axis=1>(f, parts) boxes = Transpose<perm=[0,2,1]>(corners)
        scores = Sigmoid(logits) y = NonMaxSuppression(boxes, scores, most, half, half)"""
    weights = {"w0": (16, 3, 3, 3), "w1": (32, 16, 3, 3), "w2": (9, 32, 1, 1)}
    constants = {"flat": [0, 9, -1], "parts": [4, 5], "most": [50], "half": np.float32([0.5])}
    return built(f"float[{batch},3,128,128] x", body, **weights, **constants)


def u_net(batch):
    def block(name, source):
        return f"""{name}1 = Conv<{SAME}>({source}, {name}v) {name}2 = Relu({name}1)
            {name}3 = Conv<{SAME}>({name}2, {name}w) {name} = Relu({name}3) """

    def down(name, source):
        pool = f"{name}0 = MaxPool<kernel_shape=[2,2], strides=[2,2]>({source}) "
        return pool + block(name, f"{name}0")

    def up(name, source, skip):
        grown = f'{name}5 = Resize<mode="linear">({source}, , twice) '
        return f"{grown} {name}0 = Concat<axis=1>({name}5, {skip}) {block(name, f'{name}0')}"

    body = block("a", "x") + down("b", "a") + down("c", "b") + up("d", "c", "b") + up("e", "d", "a")
    weights = {"last": (2, 16, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    for name, before, after in zip("abcde", (3, 16, 32, 96, 48), (16, 32, 64, 32, 16)):
        weights |= {f"{name}v": (after, before, 3, 3), f"{name}w": (after, after, 3, 3)}
    return built(f"float[{batch},3,96,96] x", body + "y = Conv(e, last)", **weights)


def depthwise_blocks(batch):
    body, weights, source = "", {"low": np.float32(0), "high": np.float32(6)}, "x"
    for name, kernel in zip("abcy", (3, 5, 3, 5)):
        pads = [kernel // 2] * 4
        body += f"""{name}1 = Conv({source}, {name}u) {name}2 = Clip({name}1, low, high)
            {name}3 = Conv<pads={pads}, group=120>({name}2, {name}v) {name}4 = HardSwish({name}3)
            {name}5 = Conv({name}4, {name}w) {name} = Add({name}5, {source}) """
        shapes = (120, 40, 1, 1), (120, 1, kernel, kernel), (40, 120, 1, 1)
        weights, source = weights | {name + at: shape for at, shape in zip("uvw", shapes)}, name
    return built(f"float[{batch},40,28,28] x", body, **weights)


def linear_resize(batch):
    body = 'y = Resize<mode="linear">(x, , s)'
    return built(f"float[{batch},16,90,120] x", body, s=np.float32([1, 1, 2.5, 2.5]))


def middle_axis(batch):
    return built(f"float[{batch},500,384] x", "y = ReduceMean(x, axes)", axes=[1])


WORKLOADS = {
    "lstm": lambda batch: recurrent(batch, "LSTM", 4),
    "gru": lambda batch: recurrent(batch, "GRU", 3),
    "lstm in a loop": lstm_in_a_loop,
    "detector": detector,
    "u-net": u_net,
    "depthwise blocks": depthwise_blocks,
    "linear resize": linear_resize,
    "middle axis": middle_axis,
}


def cases(batches):
    for name, build in WORKLOADS.items():
        for batch in batches:
            model = build(batch)
            yield f"{name}, batch {batch}", model, inputs_for(model)


if __name__ == "__main__":
    race(cases(list(map(int, sys.argv[1:])) or [1, 32]), ["native", "onnxruntime"], seconds=0.3)
