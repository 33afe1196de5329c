"""The functions and the data that a library exports, as LLVM IR."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import I64, Array, encoded
from onnx_lower.native.library.entry import DATA, TENSOR_BYTES
from onnx_lower.native.library.processors import processor_fits
from onnx_lower.native.library.weights import SECTION, Weights
from onnx_lower.native.llvm.assembly import Value, Variable, byte_array
from onnx_lower.native.llvm.kernel import FunctionCode, Kernel, finished
from onnx_lower.native.llvm.modules import module_text, without_machine_code
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime import heap, machine, state, threads
from onnx_lower.native.runtime.code import CompiledModel
from onnx_lower.native.runtime.state import Status, set_word, word
from onnx_lower.running.library import MARK, Description

_MAX_THREADS, _MAX_PATH = 1024, 4096
_READ_ONLY, _SEEK_END, _PROT_READ, _MAP_PRIVATE = 0o2000000, 2, 1, 2  # closed on exec


def _int(f: FunctionCode, number: int) -> Value:
    return f.constant(number, "i32")


def _usable_cores(f: FunctionCode) -> Value:
    """A container's quota counts: threads beyond it would use it up by spinning."""
    mask, cores = f.stack("i64", _MAX_THREADS // 64), Variable(f.size(0))
    failure = f.call("sched_getaffinity", [_int(f, 0), _MAX_THREADS // 8, mask], "i32")
    with f.when(failure.eq(0)), f.loop(0, _MAX_THREADS // 64) as at:
        cores.set(cores.get() + word(mask, at).intrinsic("ctpop"))
    limits = f.call("fopen", [f.string("/sys/fs/cgroup/cpu.max"), f.string("re")], "ptr")
    with f.when(limits.ne(f.null)):
        quota, period = f.stack("i64"), f.stack("i64")
        with f.when(
            f.call_variadic("fscanf", [limits, f.string("%lld %lld")], [quota, period]).eq(2)
        ):
            cores.set(cores.get().min((word(quota, 0) - 1) // word(period, 0).max(1) + 1))
        f.call("fclose", [limits], "i32")
    return cores.get().max(1)


def _set_defect(session: Value, status: Status, template: str, value: Value) -> None:
    set_word(session, state.DEFECT, status)
    machine.write_message(session, template, value)


class _Exports:
    def __init__(
        self, model: CompiledModel, weights: Weights, about: Description, target: Target
    ) -> None:
        self.model, self.weights, self.about, self.target = model, weights, about, target
        self.data: list[str] = []
        self.create_with = self.function(
            "create_with_weights", self._create_with, "i32", "ptr", result="ptr"
        )
        self.functions = [
            self.create_with,
            self.function("create", self._create, "i32", result="ptr"),
            self.function("run", self._run, "ptr", "ptr", "ptr", result="i32"),
            self.function("error", self._error, "ptr", result="ptr"),
            self.function("destroy", self._destroy, "ptr"),
        ]
        self._describe()

    def function(
        self, name: str, generate: Callable[..., None], *parameters: str, result: str = "void"
    ) -> Kernel:
        f = FunctionCode(self.target, *parameters, result=result)
        generate(f, *f.parameters)
        return finished(f, f"{self.about.prefix}_{name}")

    def _constant(self, initializer: str) -> str:
        self.data.append(f"@data.{len(self.data)} = private constant {initializer}, align 8")
        return f"@data.{len(self.data) - 1}"

    def _words(self, f: FunctionCode, numbers: Array | Sequence[int]) -> Value:
        return Value(f, "ptr", 0, self._constant(byte_array(np.array(numbers, I64).tobytes())))

    def _mapped_weights(self, f: FunctionCode, session: Value, path: Value) -> Value:
        size, start = self.weights.size, Variable(f.null)
        file = f.call_variadic("open", [path, _int(f, _READ_ONLY)], [])
        with f.when(file >= 0):
            with f.when(f.call("lseek", [file, 0, _int(f, _SEEK_END)], "i64").eq(size)):
                protection = _int(f, _PROT_READ), _int(f, _MAP_PRIVATE)
                mapping = f.call("mmap", [f.null, size, *protection, file, 0], "ptr")
                with f.when(mapping.cast("ptrtoint", "i64").ne(-1)):
                    set_word(session, state.WEIGHTS, mapping)
                    start.set(word(mapping, 0).eq(self.weights.checksum).select(mapping, f.null))
            f.call("close", [file], "i32")
        with f.when(start.get().eq(f.null)):
            template = 'cannot map the weights "%.160s": they are missing, or of another model'
            _set_defect(session, Status.BAD_WEIGHTS, template, path)
        return start.get()

    def _create_with(self, f: FunctionCode, wanted: Value, path: Value) -> None:
        model, words = self.model, self.model.words.copy()
        kernels = {kernel: at for at, kernel in enumerate(dict.fromkeys(model.kernels.values()))}
        words[list(model.kernels)] = [kernels[kernel] for kernel in model.kernels.values()]
        words[list(model.constants)] += list(map(self.weights.offset_of, model.constants.values()))
        count = Variable(wanted.cast("sext", "i64").min(_MAX_THREADS))
        with f.when(wanted <= 0):
            count.set(_usable_cores(f))
        session = f.call("malloc", [words.nbytes], "ptr")
        with f.when(session.eq(f.null)):
            f.give(f.null)
        with f.when((pool := f.use(threads.open_pool(f.target), count.get())).eq(f.null)):
            f.call("free", [session])
            f.give(f.null)
        f.call("memmove", [session, self._words(f, words), words.nbytes], "ptr")
        set_word(session, state.SELF, session)
        set_word(session, state.POOL, pool)
        noise = machine.nanoseconds(f) * 0x9E3779B97F4A7C1 ^ session.cast("ptrtoint", "i64")
        set_word(session, state.ENTROPY, noise & 2**56 - 1)
        is_embedded = self.weights.is_embedded
        start = (
            Value(f, "ptr", 0, "@weights")
            if is_embedded
            else self._mapped_weights(f, session, path)
        )
        addresses = ", ".join(str(f.address_of(kernel)) for kernel in kernels)
        table = Value(f, "ptr", 0, self._constant(f"[{len(kernels)} x ptr] [{addresses}]"))

        def relocate(places: Sequence[int], address: Callable[[Value], Value]) -> None:
            listed = self._words(f, places)
            with f.loop(0, len(places)) as at:
                set_word(session, place := word(listed, at), address(word(session, place)))

        relocate(list(model.kernels), lambda number: word(table, number, "ptr"))
        relocate(list(model.constants), lambda offset: start.at(offset, "i8"))
        with f.when(~processor_fits(f)):
            template = "this processor lacks a feature that the library was compiled for: %s"
            _set_defect(
                session,
                Status.WRONG_PROCESSOR,
                template,
                f.string(f.target.features.replace("+", "")),
            )
        f.give(session)

    def _create(self, f: FunctionCode, wanted: Value) -> None:
        path = f.null
        if self.about.weights:  # beside the file that this code was loaded from
            found, path, empty = f.stack("ptr", 4), f.stack("i8", _MAX_PATH), f.string("")
            is_found = f.call("dladdr", [empty, found], "i32").ne(0)
            own = is_found.select(found.load("ptr"), empty)
            slash = f.call("strrchr", [own, _int(f, ord("/"))], "ptr")
            length = slash.cast("ptrtoint", "i64") - own.cast("ptrtoint", "i64") + 1
            folder = slash.eq(f.null).select(0, length).cast("trunc", "i32"), own
            fixed = [path, f.size(_MAX_PATH), f.string("%.*s%s")]
            f.call_variadic("snprintf", fixed, [*folder, f.string(self.about.weights)])
        f.give(f.use(self.create_with, wanted, path))

    def _run(self, f: FunctionCode, session: Value, inputs: Value, outputs: Value) -> None:
        with f.when(session.eq(f.null)):
            f.give(Status.OUT_OF_MEMORY)
        with f.when((defect := word(session, state.DEFECT)).ne(Status.OK)):
            f.give(defect.cast("trunc", "i32"))
        # An output that comes back as an input, as a state does, changes places with its spare.
        with (
            f.loop(state.RESULTS, word(session, state.SLOTS_END), 2 * len(state.SLOT)) as first,
            f.loop(0, len(self.about.inputs) * TENSOR_BYTES, TENSOR_BYTES) as offset,
        ):
            slot, data = session.at(first, "i64"), inputs.at(offset + DATA, "i8").load("i64")
            is_inside = (data - word(slot, state.ADDRESS)).below(word(slot, state.CAPACITY))
            with f.when(is_inside):
                slot.store(slot.load("i64", 4).shuffle([2, 3, 0, 1]))
        set_word(session, state.INPUTS, inputs)
        set_word(session, state.OUTPUTS, outputs)
        f.give(f.use(machine.run(f.target), session).cast("trunc", "i32"))

    def _error(self, f: FunctionCode, session: Value) -> None:
        with f.when(session.eq(f.null)):
            f.give(f.string("there was not enough memory for a session"))
        f.give(machine.message_of(session))

    def _destroy(self, f: FunctionCode, session: Value) -> None:
        with f.when(session.ne(f.null)):
            f.use(threads.close_pool(f.target), word(session, state.POOL, "ptr"))
            f.use(heap.free_slots(f.target), session)
            if not self.weights.is_embedded:
                with f.when((mapping := word(session, state.WEIGHTS, "ptr")).ne(f.null)):
                    f.call("munmap", [mapping, self.weights.size], "i32")
            f.call("free", [session])

    def _describe(self) -> None:
        about = self.about
        exported = {"interface_version": f"i32 {about.version}"}
        sides: dict[str, Sequence[Any]] = {"input": about.inputs, "output": about.outputs}
        for side, tensors in sides.items():
            entries = []
            for x in tensors:
                sizes = np.array([-1 if size is None else size for size in x.shape], I64)
                name, shape = (
                    self._constant(byte_array(data))
                    for data in (encoded(x.name) + b"\0", sizes.tobytes())
                )
                fields = f"ptr {name}, ptr {shape}, i32 {len(sizes)}, i32 {x.onnx_type}"
                entries.append(f"{{ptr, ptr, i32, i32}} {{{fields}}}")
            exported[f"{side}_count"] = f"i32 {len(tensors)}"
            exported[f"{side}s"] = (
                f"[{len(tensors)} x {{ptr, ptr, i32, i32}}] [{', '.join(entries)}]"
            )
        exported["description"] = byte_array(MARK + json.dumps(about).encode() + b"\0")
        self.data += [f"@{about.prefix}_{name} = constant {x}" for name, x in exported.items()]
        if self.weights.is_embedded:
            self.data.append(
                f'@weights = internal constant i8 0, section "{SECTION}", align {state.LINE}'
            )


def library_text(model: CompiledModel, weights: Weights, about: Description, target: Target) -> str:
    exports = _Exports(model, weights, about, target)
    functions = without_machine_code(exports.functions)
    return "\n".join(
        [module_text(functions, target, {*functions} - {*exports.functions}), *exports.data]
    )
