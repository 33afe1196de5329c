"""Builds small models, runs them on independent references, and compares results."""

import io
import json
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_lower
from onnx_lower.text.printing import write_module

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parents[2]
ENGINES = ["interpreter", "native"]
# The size that a named dimension gets: distinct primes, and the two special sizes.
SIZES = {"N": 2, "C": 3, "H": 5, "W": 7, "L": 11, "M": 13, "one": 1, "zero": 0}


def model(graph, opset=21, **weights):
    """From ONNX's text syntax, starting at the graph's signature."""
    opsets = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 4, "local": 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> main {graph}")
    parsed.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return parsed


def values(*shape, dtype=np.float32, seed=0):
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(max(np.iinfo(dtype).min, -100), 101, shape).astype(dtype)
    return np.asarray(
        rng.standard_normal(shape) > 0 if dtype == np.bool_ else rng.standard_normal(shape), dtype
    )


def feeds_for(proto, **given):
    feeds = {}
    for seed, value in enumerate(proto.graph.input):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in given:
            feeds[value.name] = np.asarray(given[value.name], dtype)
        else:
            shape = [
                SIZES[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
            ]
            feeds[value.name] = values(*shape, dtype=dtype, seed=seed)
    return feeds


def onnxruntime(proto, feeds):
    import onnxruntime as runtime

    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return runtime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def reference(proto, feeds):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, feeds)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, rtol, atol)
    else:
        expected = np.asarray(expected)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def assert_runs(proto, feeds, expected, **tolerances):
    for engine in ENGINES:
        assert_same(onnx_lower.compile(proto, engine).run(feeds), expected, **tolerances)


def assert_matches(proto, oracle=onnxruntime, rtol=1e-4, atol=1e-5, **given):
    feeds = feeds_for(proto, **given)
    assert_runs(proto, feeds, oracle(proto, feeds), rtol=rtol, atol=atol)


def op_names(module):
    names = (op.op_name.data if hasattr(op, "op_name") else op.name for op in module.walk())
    return [name.removeprefix("torch.") for name in names]


def text_of(module):
    stream = io.BytesIO()
    write_module(module, stream)
    return stream.getvalue()


def command(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def read_case(folder):
    """A folder in the ONNX test layout: its tolerances, and each data set's feeds and outputs."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]

    def read(data, kind, declared):
        for index, value in enumerate(declared):
            message = (data / f"{kind}_{index}.pb").read_bytes()
            if value.type.HasField("sequence_type"):
                yield numpy_helper.to_list(onnx.SequenceProto.FromString(message))
            else:
                yield numpy_helper.to_array(onnx.TensorProto.FromString(message))

    sets = [
        (
            dict(zip((x.name for x in inputs), read(data, "input", inputs))),
            list(read(data, "output", graph.output)),
        )
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    limits = folder / "data.json"
    return json.loads(limits.read_text()) if limits.exists() else {}, sets
