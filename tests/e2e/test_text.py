"""Text and weight files: exact round trips, the stored format, and damage."""

import io
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from xdsl.parser import Parser
from xdsl.printer import Printer

import onnx_lower
from onnx_lower.text.parsing import context, parse_module
from support import ENGINES, assert_same, command, model, text_of, values

FORMAT_1 = Path(__file__).parent / "format_1"
NAMES = ["/a/b:0", "123", 'say "hi"\\', "größe 数", "a\nb", "%0 = }{#-}"]
SPECIAL = np.float32([np.inf, -np.inf, np.nan, -0.0, 0.0, 1e-45, 0.1])
CONSTANTS = [
    SPECIAL,
    np.tile(SPECIAL, 300),
    SPECIAL.astype(np.float16),
    SPECIAL.astype(ml_dtypes.bfloat16),
    np.float64(0.1),
    np.uint32([0x7FC00123]).view(np.float32),
    np.int64([-(2**63), 2**63 - 1]),
    np.uint64([2**64 - 1]),
    values(700, dtype=bool),
    values(701, dtype=np.int8).astype(ml_dtypes.int4),
    np.complex64([1 - 2j]),
    np.zeros((0, 3), np.float32),
    np.array(NAMES, object),
]


def awkward_model():
    proto = model("(float[N,3] x) => (y) { y = LeakyRelu<alpha=0.5>(x) }")
    graph = proto.graph
    graph.input[0].name = graph.node[0].input[0] = NAMES[0]
    graph.output[0].name = graph.node[0].output[0] = NAMES[2]
    graph.node[0].name, graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAMES[5], NAMES[3]
    graph.node[0].attribute[0].f = -np.inf
    for index, array in enumerate(CONSTANTS):
        name = f"{NAMES[index % len(NAMES)]}{index}"
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        graph.output.append(onnx.ValueInfoProto(name=name))
    return proto


def through_our_text(module):
    return parse_module(text_of(module), "text", Path())


def through_xdsl(module, generic=False):
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=not generic).print_op(module)
    return Parser(context(), stream.getvalue()).parse_module()


def through_generic_form(module):
    """Without locations: in this form, xDSL's parser takes only ASCII ones."""
    return through_xdsl(module, generic=True)


def locations(module):
    return [op.location for op in module.walk()]


@pytest.mark.parametrize("emit", ["onnx", "torch"])
@pytest.mark.parametrize("trip", [through_our_text, through_xdsl, through_generic_form])
def test_round_trips_keep_every_bit_and_name(emit, trip):
    proto = awkward_model()
    module = onnx_lower.lower(proto, emit=emit)
    parsed = trip(trip(module))
    assert parsed.is_structurally_equivalent(module)
    assert locations(parsed) == locations(module) or trip is through_generic_form
    program = onnx_lower.compile(parsed, "interpreter")
    assert list(program.output_names) == [y.name for y in proto.graph.output]
    for y, expected in zip(program.run({NAMES[0]: values(2, 3)})[1:], map(np.asarray, CONSTANTS)):
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
        assert (
            y.tolist() == expected.tolist()
            if y.dtype == np.object_
            else y.tobytes() == expected.tobytes()
        )


def test_output_is_the_same_in_every_process():
    path = Path(__file__).parent / "exported/optimized_bert_script/model.onnx"
    assert len({command("onnx-lower", path, check=True).stdout for _ in range(3)}) == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["inline.mlir", "beside.mlir", "onnx.mlir"])
def test_format_1_still_loads(name, engine):
    """The samples compute relu(x @ w), with w counting from -600. Never regenerate them."""
    x, w = values(3, 30), np.arange(-600, 600, dtype=np.float32).reshape(30, 40)
    assert_same(
        onnx_lower.compile(FORMAT_1 / name, engine).run({"x": x}), [np.maximum(x @ w, 0)], atol=1e-2
    )


def test_a_later_format_is_refused():
    text = (FORMAT_1 / "inline.mlir").read_bytes().replace(b"format = 1", b"format = 99")
    with pytest.raises(onnx_lower.Error, match="99"):
        onnx_lower.compile(parse_module(text, "text", Path()))


def test_a_weights_file_moves_with_its_text_and_must_match(tmp_path):
    w, (first, second) = values(40, 50), (tmp_path / name for name in "ab")
    first.mkdir()
    module = onnx_lower.lower(model("(float x) => (y) { y = Mul(x, w) }", w=w))
    onnx_lower.save(module, first / "m.mlir", first / "w.safetensors")
    shutil.move(first, second)
    assert (second / "m.mlir").stat().st_size < 2000
    assert_same(onnx_lower.compile(second / "m.mlir").run({"x": np.float32(2)}), [2 * w])
    stored = safetensors.numpy.load_file(second / "w.safetensors")
    assert_same(list(stored.values()), [w])
    safetensors.numpy.save_file({name: -x for name, x in stored.items()}, second / "w.safetensors")
    with pytest.raises(onnx_lower.Error, match=r"w\.safetensors"):
        onnx_lower.load(second / "m.mlir")


def test_elided_weights_do_not_run(tmp_path):
    module = onnx_lower.lower(model("(float x) => (y) { y = Mul(x, w) }", w=values(40, 50)))
    onnx_lower.save(module, tmp_path / "m.mlir", "elide")
    with pytest.raises(onnx_lower.Error, match="elided"):
        onnx_lower.compile(tmp_path / "m.mlir")


def test_a_string_that_never_ends_is_refused():
    with pytest.raises(onnx_lower.Error, match="string"):
        parse_module(b'"' + b"a" * 200, "bad.mlir", Path())


def test_malformed_text_gets_a_line_and_column():
    with pytest.raises(onnx_lower.Error, match=r"bad\.mlir.*:2:\d+"):
        parse_module(b"module {\n  %0 = torch.constant.int ) \n}", "bad.mlir", Path())
