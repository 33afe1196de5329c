"""Runs a table of commands on a pool of threads, without the GIL.

Each thread takes tasks from its own share of a command, then from the others' shares. The caller
never waits for a worker that has not started, so a busy or sleeping worker costs nothing. Python
never holds the pool, so no exception can leave it taken.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from onnx_lower.dialects.dtypes import Array
from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.jit import compile_kernels
from onnx_lower.native.llvm.kernel import (
    ARENA,
    FAULT_SITE,
    FIRST_ARRAY,
    KernelCode,
    kernel,
)
from onnx_lower.native.llvm.target import Target

# A command is these words; the last says where its kernel's table starts.
COMMAND = KERNEL, TASKS, SCRATCH_BYTES, TABLE = range(4)
# The pool is cache lines: the job, the count of finished tasks, then each thread's share.
_LINE = 16
_JOB_KERNEL, _JOB_TABLE, _JOB_BASES, _JOB_SCRATCH_BYTES, _THREADS, _TAKEN = range(6)
_DONE, _SHARES = _LINE, 2 * _LINE
_PAUSES_PER_YIELD, _IDLE_PAUSES = 1 << 7, 1 << 15  # a worker sleeps after about a millisecond
_WAVE = 512  # tasks for each thread, between two looks at the clock
_SIGNAL_INTERVAL = 50_000_000  # nanoseconds
_DATA_FIELD = object.__basicsize__  # in NumPy's array struct, whose layout is part of its ABI


def _word(base: Value, index: Any, kind: str = "i64") -> Value:
    return base.at(index, "i64").load(kind)


def _atomic(f: KernelCode, text: str) -> Value:
    return f.emit("i64", 0, text)


def _read(f: KernelCode, address: Value) -> Value:
    return _atomic(f, f"load atomic i64, {address} acquire, align 8")


def _call_address(
    f: KernelCode, function: Any, args: Sequence[Value] = (), result: str = "void"
) -> Value:
    """Calls a function of this process, given as ctypes found it."""
    address = ctypes.cast(function, ctypes.c_void_p).value
    return f.call(f.size(address or 0).cast("inttoptr", "ptr"), args, result)


def _nanoseconds(f: KernelCode) -> Value:
    if sys.platform == "win32":
        return _call_address(f, ctypes.windll.kernel32.GetTickCount64, (), "i64") * 1_000_000
    else:
        clock, now = f.constant(time.CLOCK_MONOTONIC, "i32"), f.stack("i64", 2)
        _call_address(f, ctypes.CDLL(None).clock_gettime, [clock, now])
        return _word(now, 0) * 1_000_000_000 + _word(now, 1)


def _relax(f: KernelCode, waited: Value) -> None:
    """Spins politely. Yielding lets a thread that shares this core get on with its task."""
    if f.target.is_x86:
        f.call("llvm.x86.sse2.pause", [])
    elif f.target.is_arm:
        f.call("llvm.aarch64.isb", [f.constant(15, "i32")])
    with f.when((waited & (_PAUSES_PER_YIELD - 1)).eq(_PAUSES_PER_YIELD - 1)):
        if sys.platform == "win32":
            _call_address(f, ctypes.windll.kernel32.SwitchToThread)
        else:
            _call_address(f, ctypes.CDLL(None).sched_yield)


def _work(f: KernelCode, pool: Value, thread: Value) -> Value:
    """Runs tasks until none is left, and gives their number.

    A share is one word: its end above its next task. The job is read only after a task is
    claimed, as the job cannot change while that task is unfinished.
    """
    finished, threads = Variable(f.size(0)), _word(pool, _THREADS)
    with f.loop(thread, thread + threads) as turn:
        share = pool.at((turn < threads).select(turn, turn - threads) * _LINE + _SHARES, "i64")

        def has_task(word: Value) -> Value:
            return (word & 0xFFFFFFFF) < (word >> 32)

        with f.while_(lambda: has_task(_read(f, share))):
            claimed = _atomic(f, f"atomicrmw add {share}, i64 1 acq_rel")
            with f.when(has_task(claimed)):
                bases = _word(pool, _JOB_BASES, "ptr")
                scratch = _word(bases, ARENA, "ptr").at(
                    thread * _word(pool, _JOB_SCRATCH_BYTES), "i8"
                )
                args = [_word(pool, _JOB_TABLE, "ptr"), bases, claimed & 0xFFFFFFFF, scratch]
                f.call(_word(pool, _JOB_KERNEL, "ptr"), args)
                finished.set(finished.get() + 1)
    with f.when(finished.get() > 0):
        _atomic(f, f"atomicrmw add {pool.at(_DONE, 'i64')}, {finished.get()} acq_rel")
    return finished.get()


@kernel("i64")
def _worker(f: KernelCode) -> None:
    pool, _, thread = f.parameters
    waited = Variable(f.size(0))
    with f.while_(lambda: waited.get() < _IDLE_PAUSES):
        waited.set((_work(f, pool, thread) > 0).select(0, waited.get() + 1))
        _relax(f, waited.get())


def _share_out(f: KernelCode, pool: Value, job: list[Value], first: Value, tasks: Value) -> None:
    for index, word in enumerate(job):
        pool.at(index, "i64").store(word)
    pool.at(_DONE, "i64").store(f.size(0))
    threads = _word(pool, _THREADS)
    with f.loop(0, threads) as thread:
        start, end = (first + turn * tasks // threads for turn in (thread, thread + 1))
        share = end << 32 | start
        f.line(f"store atomic {share}, {pool.at(thread * _LINE + _SHARES, 'i64')} release, align 8")
    _work(f, pool, f.size(0))
    waited = Variable(f.size(0))
    with f.while_(lambda: _read(f, pool.at(_DONE, "i64")) < tasks):
        _relax(f, waited.get())
        waited.set(waited.get() + 1)


class _Interruption:
    """Lets go of the GIL, but takes it now and then so that Python can handle signals."""

    def __init__(self, f: KernelCode, heeds_signals: Value) -> None:
        self.f, self.heeds_signals = f, heeds_signals
        self.thread_state = _call_address(f, ctypes.pythonapi.PyEval_SaveThread, (), "ptr")
        self.deadline, self.raised = Variable(f.size(0)), Variable(f.size(0))

    def poll(self) -> None:
        f, python = self.f, ctypes.pythonapi
        with f.when(self.heeds_signals), f.when((now := _nanoseconds(f)) > self.deadline.get()):
            with f.when(self.deadline.get().ne(0)):
                self.finish()
                raised = _call_address(f, python.PyErr_CheckSignals, (), "i32")
                self.raised.set(raised.cast("sext", "i64"))
                _call_address(f, python.PyEval_SaveThread, (), "ptr")
            self.deadline.set(now + _SIGNAL_INTERVAL)

    def finish(self) -> None:
        _call_address(self.f, ctypes.pythonapi.PyEval_RestoreThread, [self.thread_state])


@kernel("ptr", "i64")
def _runner(f: KernelCode) -> None:
    """The table starts with the range of commands to run and the number of arrays."""
    table, bases, pool, heeds_signals = f.parameters
    with f.loop(FIRST_ARRAY, _word(table, 2) + FIRST_ARRAY) as index:  # arrays come as objects
        bases.at(index, "ptr").store(_word(bases, index, "ptr").at(_DATA_FIELD, "i8").load("ptr"))
    interruption, shares = _Interruption(f, heeds_signals.ne(0)), Variable(f.constant(0, "i1"))
    taken, wave = pool.at(_TAKEN, "i64"), _word(pool, _THREADS) * _WAVE
    with f.when(_word(pool, _THREADS) > 1):
        shares.set(_atomic(f, f"atomicrmw xchg {taken}, i64 1 acquire").eq(0))
    with f.loop(_word(table, 0), _word(table, 1), len(COMMAND)) as start:
        command = table.at(start, "i64")
        code, own = _word(command, KERNEL, "ptr"), table.at(_word(command, TABLE), "i64")
        with (
            f.loop(0, _word(command, TASKS), wave) as first,
            f.when((_word(bases, FAULT_SITE) | interruption.raised.get()).eq(0)),
        ):
            tasks = (_word(command, TASKS) - first).min(wave)
            together = shares.get() & (tasks > 1)
            with f.when(~together), f.loop(first, first + tasks) as number:
                f.call(code, [own, bases, number, _word(bases, ARENA, "ptr")])
            with f.when(together):
                job = [code, own, bases, _word(command, SCRATCH_BYTES)]
                _share_out(f, pool, job, first, tasks)
            interruption.poll()
    with f.when(shares.get()):
        f.line(f"store atomic i64 0, {taken} release, align 8")
    interruption.finish()


class Pool:
    """Threads start when a run first needs them. A second caller at the same time works alone."""

    def __init__(self, target: Target, threads: int) -> None:
        self.threads = threads
        runner, worker = kernels = _runner(target), _worker(target)
        compile_kernels(kernels, target)
        self._kernels = kernels
        runner.engine.detach()  # never freed: a worker may still be in this code as Python exits
        pointer, word = ctypes.c_void_p, ctypes.c_int64
        # Called with the GIL, so that ctypes raises whatever a signal's handler raised.
        self._run = ctypes.PYFUNCTYPE(None, pointer, pointer, pointer, word)(runner.address)
        self._work = ctypes.CFUNCTYPE(None, pointer, pointer, word)(worker.address)
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        spare = np.zeros(_SHARES + (self.threads + 1) * _LINE, np.int64)
        self._state = spare[-spare.ctypes.data // 8 % _LINE :]
        self._state[_THREADS] = self.threads
        self._address, self._main_thread = self._state.ctypes.data, threading.main_thread().ident
        self._unstarted = list(range(1, self.threads))
        self._calls: SimpleQueue[None] = SimpleQueue()

    def _serve(self, thread: int, state: Array, calls: SimpleQueue[None]) -> None:
        while True:
            calls.get()
            self._work(state.ctypes.data, None, thread)

    def run(self, table: int, bases: Any, parallel: bool) -> None:
        if parallel:
            with suppress(IndexError):  # another caller has started the last one
                while self._unstarted:
                    job = self._unstarted.pop(), self._state, self._calls
                    threading.Thread(target=self._serve, args=job, daemon=True).start()
            for _ in range(self.threads - 1 - self._calls.qsize()):
                self._calls.put(None)
        self._run(table, bases, self._address, threading.get_ident() == self._main_thread)


shared_pool = cache(Pool)
