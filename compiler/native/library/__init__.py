"""Writes a compiled model as an object file or a shared library, with its C header."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm

from onnx_lower.data.files import output_folder
from onnx_lower.data.index_limits import index_limits
from onnx_lower.dialects.dtypes import ELEMENT_TYPES
from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.lowering.ir.graph import Graph
from onnx_lower.lowering.targets.refusal import refuse_nodes, refuse_values, unless_numbers
from onnx_lower.lowering.torch_to_loops.printing import loops_text
from onnx_lower.native.forms import use_native_forms
from onnx_lower.native.library.entry import compiled_model
from onnx_lower.native.library.header import header_text
from onnx_lower.native.library.interface import library_text
from onnx_lower.native.library.processors import baseline_machine, family_of, library_target
from onnx_lower.native.library.weights import Weights
from onnx_lower.native.llvm.modules import optimized
from onnx_lower.native.llvm.target import Target, host_target
from onnx_lower.native.partition import uncompilable_nodes
from onnx_lower.native.schedule.fusing import Fuser
from onnx_lower.native.schedule.printing import schedule_text
from onnx_lower.running.library import VERSION, Description, Port


def _linker(target: Target) -> list[str]:
    family, host = family_of(target.triple), host_target()
    is_own = family == family_of(host.triple) and host.is_linux
    words = shlex.split(os.environ.get("CC", "")) or ["cc" if is_own else f"{family}-linux-gnu-gcc"]
    if not shutil.which(words[0]):
        raise Error(
            f"a shared library needs a linker, but there is no {quoted(words[0])}; install that, "
            "name another in CC, or write an object file, which needs none"
        )
    return words


def _link(linker: list[str], source: Path, library: Path) -> None:
    options = [
        "-shared",
        "-Wl,-Bsymbolic",
        "-o",
        str(library),
        str(source),
        "-lm",
        "-lpthread",
        "-ldl",
    ]
    done = subprocess.run([*linker, *options], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Error(f"{quoted(linker[0])} could not link the library: {done.stderr.strip()[-400:]}")
    source.unlink()


def _ports(graph: Graph) -> tuple[list[Port], list[Port]]:
    limits = index_limits(graph.inputs, lambda: graph)
    inputs = [
        Port(name, ELEMENT_TYPES[x.dtype].onnx, x.static_shape, dims, limit=limits.get(name))
        for (name, _, dims), x in zip(graph.inputs, graph.body.args)
    ]
    outputs = [
        Port(output.name, ELEMENT_TYPES[y.dtype].onnx, y.static_shape, keys=output.keys)
        for output, y in zip(graph.outputs, graph.body.results)
    ]
    return inputs, outputs


class LibraryWriter:
    """Checks its options at once, so that a wrong one does not wait for the model."""

    def __init__(self, path: Path, triple: str | None, cpu: str | None) -> None:
        if path.suffix not in (".so", ".o") or path.is_dir():
            raise Error(f"the output must be a .so or a .o file, not {quoted(str(path))}")
        self.path, self.target = path.absolute(), library_target(triple, cpu)
        self.linker = _linker(self.target) if path.suffix == ".so" else None

    def write(self, graph: Graph, show: Callable[[str, str], None] | None = None) -> None:
        """`show` gets each stage's name and text."""
        path, target = self.path, self.target
        refuse_values(graph, "a library", unless_numbers(graph))
        inputs, outputs = _ports(graph)
        use_native_forms(graph, target)
        refuse_nodes((node for node in uncompilable_nodes(graph) if not node.blocks), "a library")
        if show:
            show("use-native-forms", loops_text(graph, every_nest=True))
        fuser = Fuser(graph, target, show and (lambda run: show("schedule", schedule_text(run))))
        model = compiled_model(graph, fuser)
        weights = Weights(model.constants.values())
        prefix = re.sub(r"\W|^(?=\d)", "_", path.stem, flags=re.ASCII)
        beside = "" if weights.is_embedded else path.with_suffix(".weights").name
        about = Description(VERSION, prefix, family_of(target.triple), beside, inputs, outputs)
        text, machine = library_text(model, weights, about, target), baseline_machine(target)
        if show:
            show("generate-llvm", text + "\n")
        with llvm.create_context() as context, optimized(text, machine, context) as module:
            code = machine.emit_object(module)
        with output_folder(path.parent, replaces="") as scratch:
            (scratch / path.name).with_suffix(".h").write_text(header_text(about))
            with open(source := (scratch / path.name).with_suffix(".o"), "wb") as stream:
                weights.write_object(code, stream)
            if beside:
                with open(scratch / beside, "wb") as stream:
                    weights.write(stream)
            if self.linker:
                _link(self.linker, source, scratch / path.name)
