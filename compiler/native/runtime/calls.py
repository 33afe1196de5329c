"""Runs a compiled model in this process, as one node of the interpreter's plan."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnx_lower.data.arrays import copied_from
from onnx_lower.dialects.dtypes import Array, DType
from onnx_lower.dialects.errors import RunError
from onnx_lower.dialects.sizes import Symbol, as_python, symbols, term
from onnx_lower.dialects.torch.record import TorchOp
from onnx_lower.interpreter.profile import Profile
from onnx_lower.lowering.ir.graph import Block, Node, values_in, values_used_by
from onnx_lower.lowering.ir.tensor import Tensor
from onnx_lower.native.llvm.jit import Jit
from onnx_lower.native.llvm.kernel import FunctionCode, Kernel, routine
from onnx_lower.native.llvm.target import Target
from onnx_lower.native.runtime import heap, machine, state, threads
from onnx_lower.native.runtime.code import CompiledModel, HostCode, Number, Word, equal
from onnx_lower.native.runtime.host import Held, Host
from onnx_lower.native.runtime.memory import RECYCLED_FROM, Recycler
from onnx_lower.native.runtime.state import set_word, word
from onnx_lower.native.schedule.fusing import Fuser

_SIGNAL_INTERVAL = 50_000_000  # nanoseconds
_DATA_FIELD = object.__basicsize__  # in NumPy's array struct, whose layout is part of its ABI
_KEPT_SHAPES = 64
CALL_NAME = "native.call"

_Maker: TypeAlias = tuple[Callable[..., Array], tuple[int, ...], DType]


@routine("ptr", result="i32")
def _poll(f: FunctionCode) -> None:
    """Takes the GIL now and then, so that Python can handle signals."""
    (session,) = f.parameters
    now, deadline = machine.nanoseconds(f, is_coarse=True), word(session, state.DEADLINE)
    with f.when(now > deadline):
        set_word(session, state.DEADLINE, now + _SIGNAL_INTERVAL)
        with f.when(deadline.ne(0)):
            f.call("PyEval_RestoreThread", [word(session, state.THREAD_STATE, "ptr")])
            raised = f.call("PyErr_CheckSignals", [], "i32")
            f.call("PyEval_SaveThread", [], "ptr")
            f.give(raised)
    f.give(0)


@routine("ptr", "ptr", "ptr", "i64", result="i64")
def _enter(f: FunctionCode) -> None:
    session, arguments, pool, heeds_signals = f.parameters
    set_word(session, state.INPUTS, arguments)
    set_word(session, state.POOL, pool)
    set_word(session, state.DEADLINE, 0)
    set_word(session, state.POLL, heeds_signals.ne(0).select(f.address_of(_poll(f.target)), f.null))
    set_word(session, state.THREAD_STATE, f.call("PyEval_SaveThread", [], "ptr"))
    status = f.use(machine.run(f.target), session)
    f.call("PyEval_RestoreThread", [word(session, state.THREAD_STATE, "ptr")])
    f.give(status)


@cache
def routines(target: Target) -> tuple[Kernel, ...]:
    return _enter(target), threads.open_pool(target), heap.free_slots(target)


class _Runtime:
    """What all programs share. It is never freed: a worker may be in its code as Python exits."""

    def __init__(self, target: Target) -> None:
        for function in routines(target):
            function.owner.keep()
        enter, open_pool, free_slots = (function.address for function in routines(target))
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        # Called with the GIL, so that ctypes raises whatever a signal's handler raised.
        self.enter = ctypes.PYFUNCTYPE(number, pointer, ctypes.c_char_p, pointer, number)(enter)
        self.free_slots = ctypes.PYFUNCTYPE(None, pointer)(free_slots)
        self.pool = cache(ctypes.PYFUNCTYPE(pointer, number)(open_pool))
        self._forget_threads()
        os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self.pool.cache_clear()
        self.main_thread = threading.main_thread().ident


_runtime = cache(_Runtime)


class _Session:
    def __init__(self, model: CompiledModel, runtime: _Runtime) -> None:
        self.words = model.words.copy()
        self.words[list(model.kernels)] = [kernel.address for kernel in model.kernels.values()]
        self.words[list(model.constants)] += [x.ctypes.data for x in model.constants.values()]
        self.words[state.ENTROPY] = int.from_bytes(os.urandom(7))
        self.address = self.words.ctypes.data
        free = weakref.finalize(self, lambda own: runtime.free_slots(own.ctypes.data), self.words)
        free.atexit = False  # another thread may still be running it

    def message(self) -> str:
        start = self.address + 8 * int(self.words[state.MESSAGE])
        return ctypes.string_at(start).decode(errors="replace")


class _Late(NamedTuple):
    """A result that is read from the session: its address and sizes, or its one number."""

    words: list[int]
    dtype: DType | None

    def read(self, session: _Session) -> Any:
        first, *shape = session.words[self.words].tolist()
        return first if self.dtype is None else copied_from(first, tuple(shape), self.dtype)


class _Interface:
    """Writes the host code of a call. Its arguments are arrays, as objects, and then numbers.

    Python makes the arrays of the results whose shapes it can tell, and the kernels write those.
    """

    def __init__(self, nodes: Sequence[Node], results: Sequence[Any], fuser: Fuser) -> None:
        every = list(Block(nodes=list(nodes)).walk())
        inner = {y for node in every for y in node.results}
        inner |= {x for node in every for block in node.blocks for x in block.args}
        used = dict.fromkeys(x for node in nodes for x in values_used_by(node))
        tensors = [y for y in results if isinstance(y, Tensor)]
        self.inputs = [x for x in used if x not in inner and x.value is None]
        self.early = [y for y in tensors if inner.isdisjoint(values_in(y.shape))]
        self.symbols = {s: None for y in self.early for n in y.shape for s in symbols(n)}
        self._places: dict[Any, int] = {
            key: at for at, key in enumerate([*self.inputs, *self.early, *self.symbols])
        }
        code = self._code = HostCode(len(tensors))
        host = self._host = Host(code, fuser, self._number)
        for x in self.inputs:
            host.held[x] = Held(0, code.read(self._argument(x) + _DATA_FIELD))
        found = host.run(nodes, tensors, lambda at: self._memory(at, tensors[at]))
        addresses = dict(zip(tensors, found))
        self.late: dict[int, _Late] = {}
        for at, y in enumerate(results):
            if y not in addresses:
                self.late[at] = _Late([code.variable(host.scalars[y, None]).index], None)
            elif y not in self._places:
                numbers = addresses[y], *map(host.numbers.of, y.shape)
                self.late[at] = _Late([code.variable(n).index for n in numbers], y.dtype)
        self.model = code.finish()

    def _argument(self, key: Any) -> Word:
        at = self._places.setdefault(key, len(self._places))
        return self._code.read(Word(self._code, state.INPUTS) + 8 * at)

    def _number(self, symbol: Symbol) -> Number:
        self.symbols[symbol] = None
        return self._argument(symbol)

    def _memory(self, at: int, y: Tensor) -> Number:
        if y not in self._places:
            return self._host.reserved(at, y)
        code, array = self._code, self._argument(y)
        address, is_missing = code.new(), equal(array, id(None))
        with code.when(is_missing):
            code.assign(address, self._host.reserved(at, y))
        with code.when(equal(is_missing, 0)):
            code.assign(address, code.read(array + _DATA_FIELD))
        return address


class _Call:
    """Called with its input arrays and then the values of its symbols; gives its results."""

    runtime: _Runtime

    def __init__(self, interface: _Interface, thread_count: int, profile: Profile | None) -> None:
        self._threads, self._profile = thread_count, profile
        self._model, self._late, self._count = (
            interface.model,
            interface.late,
            len(interface.inputs),
        )
        names = {symbol.key: f"s[{at}]" for at, symbol in enumerate(interface.symbols)}
        sizes = ([as_python(n, lambda s: names[s.key]) for n in y.shape] for y in interface.early)
        listed = "".join(f"({''.join(f'{size}, ' for size in shape)}), " for shape in sizes)
        self._shapes = eval(f"lambda s: ({listed})")  # only numbers and operators
        self._kinds = [(y.dtype, Recycler()) for y in interface.early]
        self._pack = struct.Struct(f"{self._count + len(self._kinds) + len(names)}q").pack
        self._makers: dict[tuple[int, ...], list[_Maker]] = {}
        self._idle: list[_Session] = []

    def _new_session(self) -> _Session:
        session = _Session(self._model, self.runtime)
        session.words[state.IS_TIMED] = self._profile is not None
        return session

    def _makers_for(self, key: tuple[int, ...]) -> list[_Maker]:
        if len(self._makers) >= _KEPT_SHAPES:
            self._makers = {}
        makers: list[_Maker] = []
        for shape, (dtype, recycler) in zip(self._shapes(key), self._kinds):
            is_large = math.prod(shape) * dtype.itemsize >= RECYCLED_FROM
            makers.append((recycler.empty if is_large else np.empty, shape, dtype))
        self._makers[key] = makers
        return makers

    def __call__(self, *args: Any) -> Any:
        results = self.results(args[: self._count], args[self._count :])
        return results if len(results) != 1 else results[0]

    def results(self, inputs: Sequence[Array], key: tuple[int, ...]) -> list[Any]:
        runtime, failure = self.runtime, None
        try:
            makers = self._makers.get(key) or self._makers_for(key)
            results: list[Any] = [make(shape, dtype) for make, shape, dtype in makers]
        except (ArithmeticError, ValueError, MemoryError) as error:
            results, failure = [None] * len(self._kinds), error  # the run will name the node
        arrays = [*map(np.ascontiguousarray, inputs), *results]
        try:
            arguments = self._pack(*map(id, arrays), *key)
        except struct.error:
            raise OverflowError("a size does not fit in int64") from None
        try:
            session = self._idle.pop()  # each run that is under way has its own
        except IndexError:
            session = self._new_session()
        heeds_signals = threading.get_ident() == runtime.main_thread
        try:
            if runtime.enter(
                session.address, arguments, runtime.pool(self._threads), heeds_signals
            ):
                raise RunError(session.message())
            if failure:
                raise failure
            for at, late in self._late.items():
                results.insert(at, late.read(session))
        finally:
            if self._profile is not None:
                self._add_times(session, self._profile)
            self._idle.append(session)
        return results

    def _add_times(self, session: _Session, profile: Profile) -> None:
        for command, name, origin in self._model.launches:
            if nanoseconds := int(session.words[command + state.NANOSECONDS]):
                profile.add(origin, name, True, nanoseconds * 1e-9)
                session.words[command + state.NANOSECONDS] = 0


class Caller:
    """Makes nodes that call compiled models. None may run until `load` has been called."""

    def __init__(self, fuser: Fuser, thread_count: int, profile: Profile | None) -> None:
        self._fuser, self._settings = fuser, (thread_count, profile)
        self._calls: list[_Call] = []

    def node(self, nodes: Sequence[Node], results: Sequence[Any]) -> Node:
        interface = _Interface(nodes, results, self._fuser)
        self._calls.append(call := _Call(interface, *self._settings))
        args = *interface.inputs, *map(term, interface.symbols)
        joined = Node(TorchOp(CALL_NAME, tuple, call, call), args, nodes[0].origin, (*results,))
        for result in results:
            result.node = joined
        return joined

    def load(self, jit: Jit) -> None:
        jit.start()
        jit.wait()
        for call in self._calls:
            call.runtime = _runtime(jit.target)
