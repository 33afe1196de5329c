"""What the benchmarks share: models from text, their inputs, the peers, and timing."""

import os
import statistics
import sys
from functools import partial

import numpy as np
import onnx

import onnx_lower
from onnx_lower.data.describe import time_calls

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a silent stub


def model_from(graph, opset=23):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 4]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def inputs_for(model):
    """Floats between 0.1 and 1, and integers from 1 to 63, which any axis here can take."""
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        numbers = rng.uniform(0.1, 1, shape) if dtype.kind == "f" else rng.integers(1, 64, shape)
        feeds[value.name] = (
            np.asarray(numbers % 2 if dtype == np.bool_ else numbers)
            .astype(str if dtype == np.object_ else dtype)
            .astype(dtype)
        )
    return feeds


def _onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # or it slows the next system
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return partial(onnxruntime.InferenceSession(source, options).run, None)


def _openvino(model):
    import openvino

    source = openvino.Core().read_model(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    )
    return openvino.compile_model(source, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def _reference(model):
    from onnx.reference import ReferenceEvaluator

    return partial(
        ReferenceEvaluator(model if isinstance(model, onnx.ModelProto) else str(model)).run, None
    )


SYSTEMS = {
    "native": lambda model: onnx_lower.compile(model, "native").run,
    "interpreter": lambda model: onnx_lower.compile(model, "interpreter").run,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "reference": _reference,
}


def milliseconds(system, model, feeds, seconds):
    """The median call, or None where a peer cannot run the model."""
    try:
        run = SYSTEMS[system](model)
        run(feeds)
    except Exception:
        if system in ("native", "interpreter"):
            raise
        return None
    return statistics.median(time_calls(lambda: run(feeds), seconds)) * 1e3


def race(cases, systems, seconds):
    """Prints each case's times, then each peer's ratio to the first system."""
    ratios = {peer: {} for peer in systems[1:]}
    print(f"{'ms':34}", *(f"{system:>12}" for system in systems))
    for name, model, feeds in cases:
        ours, *others = times = [milliseconds(system, model, feeds, seconds) for system in systems]
        print(
            f"{name:34}",
            *(f"{'fails':>12}" if time is None else f"{time:12.3f}" for time in times),
            flush=True,
        )
        for peer, time in zip(ratios, others):
            ratios[peer] |= {} if time is None else {name: time / ours}
    for peer, found in ratios.items():
        worst = ", ".join(f"{name} {found[name]:.2f}x" for name in sorted(found, key=found.get)[:8])
        print(
            f"{systems[0]} is {statistics.geometric_mean(found.values()):.2f}x {peer} on "
            f"{len(found)}; worst: {worst}"
        )
