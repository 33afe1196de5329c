"""The checker with a user's back end: onnxruntime, with faults planted in what it is given."""

import json
import sys
import textwrap

import numpy as np
import onnx
import pytest

import onnx_lower
from onnx_lower.checker.page import page
from support import command, model, onnxruntime, values


def layers(count):
    nodes = " ".join(
        f"""q{at} = QuantizeLinear(t{at}, s, z) d{at} = DequantizeLinear(q{at}, s, z)
        [conv{at}] c{at} = Conv<pads=[1,1,1,1]>(d{at}, v) [act{at}] t{at + 1} = Tanh(c{at})"""
        for at in range(count)
    )
    return model(
        f"""(float[1,4,9,9] t0) => (t{count}) <float s={{0.02}}, int8 z={{3}}, float ws={{0.004}}>
        {{ v = DequantizeLinear(w, ws) {nodes} }}""",
        w=values(4, 4, 3, 3, dtype=np.int8),
    )


def planted(change):
    def backend(piece):
        for node in piece.graph.node:
            change(node)
        return lambda feeds: onnxruntime(piece, feeds)

    return backend


def spoil(*names):
    def change(node):
        if node.name in names and node.op_type == "Conv":
            node.attribute[0].ints[:] = [2, 1, 0, 1]
        elif node.name in names:
            node.op_type = "Sin"

    return change


def blamed(report):
    return [[node.origin.name for node in fault.nodes] for fault in report.faults]


def test_one_faulty_node_among_many_takes_few_calls():
    calls, backend = [], planted(spoil("conv27"))
    report = onnx_lower.check(layers(30), lambda piece: calls.append(piece) or backend(piece))
    assert blamed(report) == [["conv27"]] and report.fault.stage == "back end"
    assert len(report.fault.piece.model.graph.node) == 1 and len(calls) < 10


def test_all_faults_are_grouped_by_operator(tmp_path):
    backend = planted(spoil("conv0", "act1", "conv3"))
    report = onnx_lower.check(layers(5), backend, all_faults=True)
    assert blamed(report) == [["conv0"], ["act1"], ["conv3"]]
    assert {name: len(group) for name, group in report.as_json()["faults"].items()} == {
        "Conv": 2,
        "Tanh": 1,
    }
    report.save(tmp_path)
    assert onnx.load(tmp_path / "fault_1/model.onnx").graph.node[0].name == "act1"
    assert page(report).count("Where the wrong elements lie") == 2


def rounding_down(piece):
    """Each QuantizeLinear gets its input half a step lower."""
    nodes = []
    for node in piece.graph.node:
        if node.op_type == "QuantizeLinear":
            half, lower = f"half {node.output[0]}", f"lower {node.output[0]}"
            nodes.append(onnx.helper.make_node("Constant", [], [half], value_float=0.01))
            nodes.append(onnx.helper.make_node("Sub", [node.input[0], half], [lower]))
            node.input[0] = lower
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del piece.graph.node[:]
    piece.graph.node.extend(nodes)
    return lambda feeds: onnxruntime(piece, feeds)


def test_steps_allow_another_rounding():
    assert onnx_lower.check(layers(4), rounding_down).fault.culprit.op_type == "QuantizeLinear"
    assert onnx_lower.check(layers(4), rounding_down, steps=1).ok


PROGRAM = """
    import os, sys, time
    from pathlib import Path
    import onnx
    from onnx.reference import ReferenceEvaluator

    def backend(model):
        if any(node.op_type == "Exp" for node in model.graph.node):
            {fault}
        return lambda feeds: ReferenceEvaluator(model).run(None, feeds)

    if __name__ == "__main__":
        folder = Path(sys.argv[1])
        model = onnx.load(folder / "model.onnx")
        files = (folder / f"inputs/input_{{at}}.pb" for at in range(len(model.graph.input)))
        arrays = (onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files)
        results = backend(model)(dict(zip((x.name for x in model.graph.input), arrays)))
        for at, y in enumerate(results):
            onnx.save_tensor(onnx.numpy_helper.from_array(y), folder / f"outputs/output_{{at}}.pb")
"""


def checked(folder, fault, *options):
    onnx.save(model("(float[3] x) => (y) { a = Neg(x) [grow] y = Exp(a) }"), folder / "m.onnx")
    (folder / "chip.py").write_text(textwrap.dedent(PROGRAM.format(fault=fault)))
    done = command("onnx-lower-check", "m.onnx", "--json", *options, cwd=folder)
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    "fault, said, options",
    [
        ("raise NotImplementedError('no Exp')", "no Exp", ["--system", "chip:backend"]),
        ("os.abort()", "crashed", ["--system", "chip.py:backend"]),
        ("time.sleep(600)", "hung", ["--command", f"{sys.executable} chip.py", "--timeout", "5"]),
    ],
)
def test_a_failure_is_a_finding(fault, said, options, tmp_path):
    status, found = checked(tmp_path, fault, *options, "--save", "case")
    assert status == 1 and [node["name"] for node in found["fault"]["nodes"]] == ["grow"]
    assert said in found["fault"]["difference"]["text"]
    assert len(onnx.load(tmp_path / "case/model.onnx").graph.node) == 1


def test_a_right_program_agrees(tmp_path):
    assert checked(tmp_path, "pass", "--command", f"{sys.executable} chip.py")[0] == 0


@pytest.mark.parametrize("options", [["--system", "chip:absent"], ["--command", "no-such-program"]])
def test_a_back_end_that_is_not_there_is_no_finding(options, tmp_path):
    status, found = checked(tmp_path, "pass", *options)
    assert (status, found["verdict"]) == (2, "error")
