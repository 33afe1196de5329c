"""Writes the cases in this folder, with onnxruntime's outputs as the expected ones.

It needs torch, onnxscript and onnxruntime, which the tests do not.
"""

import os
import shutil
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent


class DecoderStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(29, 16)
        self.project, self.head = nn.Linear(16, 48), nn.Linear(16, 29)

    def forward(self, tokens, keys, values):
        x = self.embed(tokens)
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q, k, v = self.project(normed).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        places = torch.arange(tokens.shape[1]) + keys.shape[2]
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        visible = torch.arange(keys.shape[2]) <= places[:, None]
        mixed = functional.scaled_dot_product_attention(q, keys, values, visible)
        return self.head(x + mixed.transpose(1, 2).flatten(2)), keys, values


class WindowedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(8), nn.Linear(8, 24)
        self.bias = nn.Parameter(torch.randn(2, 4, 4))

    def forward(self, x):
        n, h, w, c = x.shape
        shifted = torch.roll(self.norm(x), (-1, -1), (1, 2))
        windows = shifted.view(n, h // 2, 2, w // 2, 2, c).transpose(2, 3).reshape(-1, 4, c)
        q, k, v = self.project(windows).view(-1, 4, 3, 2, 4).permute(2, 0, 3, 1, 4)
        y = ((q @ k.transpose(-1, -2) * 0.5 + self.bias).softmax(-1) @ v).transpose(1, 2)
        y = y.reshape(n, h // 2, w // 2, 2, 2, c).transpose(2, 3).reshape(n, h, w, c)
        return functional.gelu(x + torch.roll(y, (1, 1), (1, 2)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(4, 8), nn.SiLU())
        self.low = nn.Sequential(
            nn.Conv2d(8, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 4, 2, 2)
        )
        self.out = nn.Conv2d(12, 2, 1)

    def forward(self, x):
        top = self.top(x)
        low = functional.interpolate(self.low(top), size=x.shape[2:], mode="bilinear")
        return self.out(torch.cat([top, low], 1))


class Suppression(torch.autograd.Function):
    @staticmethod
    def forward(ctx, boxes, scores):
        return torch.zeros(3, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(g, boxes, scores):
        limits = (g.op("Constant", value_t=torch.tensor([x])) for x in (5, 0.3, 0.4))
        return g.op("NonMaxSuppression", boxes, scores, *limits)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 6, 3, 2)

    def forward(self, x):
        cells = self.head(x).flatten(2).sigmoid()
        boxes, scores = cells[:, :4].transpose(1, 2), cells[:, 4:]
        if torch.jit.is_tracing():
            kept = Suppression.apply(boxes, scores)
        else:
            inputs = (boxes, scores, *(torch.tensor([x]) for x in (5, 0.3, 0.4)))
            count = torch.nonzero(scores).shape[0]  # any size that depends on the data
            kept = torch.onnx.ops.symbolic(
                "::NonMaxSuppression", inputs, dtype=torch.int64, shape=(count, 3), version=18
            )
        return boxes[kept[:, 0], kept[:, 2]], kept[:, 1]


class ScriptedLoop(nn.Module):
    def forward(self, x):
        state, seen = x[0], []
        for index in range(x.size(0)):
            state = torch.tanh(state + x[index]) if state.sum() > 0 else state - x[index]
            seen.append(state)
        return torch.stack(seen)


class WhileLoop(nn.Module):
    def forward(self, x):
        step = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(
            lambda i, y: i < 4, lambda i, y: (i + 1, torch.tanh(y + x)), (step, x.clone())
        )[1]


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=29,
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            max_position_embeddings=16,
            attn_implementation="eager",
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, tokens, mask):
        return self.bert(tokens, mask).last_hidden_state


def export(module, inputs, dynamic_axes, dynamo):
    names = [f"in{index}" for index in range(len(inputs))]
    options = (
        {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in dynamic_axes]}
        if dynamo
        else {
            "dynamic_axes": {
                name: {axis: f"{name}_{axis}" for axis in axes}
                for name, axes in zip(names, dynamic_axes)
            }
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/model.onnx"
        torch.onnx.export(
            module.eval(),
            inputs,
            path,
            input_names=names,
            opset_version=18,
            dynamo=dynamo,
            **options,
        )
        model = onnx.load(path)
    graphs = [model.graph]
    for graph in graphs:  # stack traces hold the exporting machine's paths
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")
    return model


def save(name, model, *data_sets):
    shutil.rmtree(folder := HERE / name, ignore_errors=True)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    for number, tensors in enumerate(data_sets):
        (data := folder / f"test_data_set_{number}").mkdir()
        inputs = [x.numpy() for x in tensors]
        outputs = session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs)})
        for kind, arrays in ("input", inputs), ("output", outputs):
            for index, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{index}.pb")


def static_qdq(model, x):
    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"in0": x.numpy()}])

        def get_next(self):
            return next(self.feeds, None)

    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(model, f"{scratch}/q.onnx", Calibration(), per_channel=True)
        return onnx.load(f"{scratch}/q.onnx")


def write_all(dynamo):
    torch.manual_seed(0)
    suffix, randn = "dynamo" if dynamo else "script", torch.randn

    def case(name, module, axes, *data_sets, change=lambda model: model):
        save(f"{name}_{suffix}", change(export(module, data_sets[0], axes, dynamo)), *data_sets)

    def four_bits(model):
        quantizer = MatMulNBitsQuantizer(model, block_size=16, is_symmetric=False)
        quantizer.process()
        return quantizer.model.model

    def fused(model):
        return optimizer.optimize_model(model, "bert", 2, 16, opt_level=0).model

    steps = [
        (torch.randint(29, (2, new)), randn(2, 2, past, 8), randn(2, 2, past, 8))
        for new, past in ((3, 5), (4, 0), (1, 7))
    ]
    images = [(randn(2, 3, 10, 14),), (randn(1, 3, 7, 9),)]
    texts = [
        (
            torch.randint(29, (n, 7 - n)),
            (torch.arange(7 - n) < torch.arange(3, 3 + n)[:, None]).long(),
        )
        for n in (2, 3)
    ]
    layers = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    )
    case("decoder", DecoderStep(), [[1], [2], [2]], *steps)
    case("four_bits", DecoderStep(), [[1], [2], [2]], *steps, change=four_bits)
    case("windows", WindowedAttention(), [[0]], (randn(2, 4, 6, 8),), (randn(3, 4, 6, 8),))
    case("half", WindowedAttention().half(), [[0]], (randn(2, 4, 6, 8).half(),))
    (HERE / f"half_{suffix}" / "data.json").write_text('{"rtol": 0.004, "atol": 0.004}\n')  # 4 ulps
    case("unet", UNet(), [[0, 2, 3]], *images)
    case("detector", Detector(), [[0, 2, 3]], *images)
    case("qdq", layers, [[0, 2, 3]], *images, change=lambda model: static_qdq(model, images[0][0]))
    case("optimized_bert", Bert(), [[0, 1], [0, 1]], *texts, change=fused)
    case(
        "loop",
        WhileLoop() if dynamo else torch.jit.script(ScriptedLoop()),
        [[0]],
        (randn(5, 3),),
        (randn(2, 3),),
    )


if __name__ == "__main__":
    write_all(dynamo=False)
    write_all(dynamo=True)
