"""Runs a table of commands on a pool of threads, without the GIL.

Each thread takes tasks from its own share of a command, then from the others' shares. The caller
never waits for a worker that has not started, so a busy or sleeping worker costs nothing.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

import numpy as np

from onnx_lower.native.assembly import Value, Variable
from onnx_lower.native.kernel import (
    ARENA,
    FAULT_SITE,
    FIRST_ARRAY,
    KernelCode,
    compile_kernels,
    kernel,
)
from onnx_lower.native.target import Target

# A command is these words; the last says where its kernel's table starts.
COMMAND = KERNEL, TASKS, SCRATCH_BYTES, ONLY_IF, TABLE = range(5)
# The pool is cache lines: the job, the count of finished tasks, then each thread's share.
_LINE = 16
_JOB_KERNEL, _JOB_TABLE, _JOB_BASES, _JOB_SCRATCH_BYTES, _THREADS, _YIELD = range(6)
_DONE, _SHARES = _LINE, 2 * _LINE
_PAUSES_PER_YIELD, _IDLE_PAUSES = 1 << 7, 1 << 16  # a worker sleeps after about a millisecond
_DATA_FIELD = object.__basicsize__  # in NumPy's array struct, whose layout is part of its ABI


def _word(base: Value, index: Any, kind: str = "i64") -> Value:
    return base.at(index, "i64").load(kind)


def _atomic(f: KernelCode, text: str) -> Value:
    return f.emit("i64", 0, text)


def _read(f: KernelCode, address: Value) -> Value:
    return _atomic(f, f"load atomic i64, {address} acquire, align 8")


def _relax(f: KernelCode, pool: Value, waited: Value) -> None:
    """Spins politely. Yielding lets a thread that shares this core get on with its task."""
    if f.target.is_x86:
        f.call("llvm.x86.sse2.pause", [])
    elif f.target.is_arm:
        f.call("llvm.aarch64.isb", [f.constant(15, "i32")])
    with f.when((waited & (_PAUSES_PER_YIELD - 1)).eq(_PAUSES_PER_YIELD - 1)):
        f.call(_word(pool, _YIELD, "ptr"), [])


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
        _relax(f, pool, waited.get())


def _share_out(f: KernelCode, pool: Value, job: list[Value], tasks: Value) -> None:
    for index, word in enumerate(job):
        pool.at(index, "i64").store(word)
    pool.at(_DONE, "i64").store(f.size(0))
    threads = _word(pool, _THREADS)
    with f.loop(0, threads) as thread:
        share = ((thread + 1) * tasks // threads) << 32 | thread * tasks // threads
        f.line(f"store atomic {share}, {pool.at(thread * _LINE + _SHARES, 'i64')} release, align 8")
    _work(f, pool, f.size(0))
    waited = Variable(f.size(0))
    with f.while_(lambda: _read(f, pool.at(_DONE, "i64")) < tasks):
        _relax(f, pool, waited.get())
        waited.set(waited.get() + 1)


@kernel("i64")
def _runner(f: KernelCode) -> None:
    """The table starts with the range of commands to run and the number of arrays."""
    table, bases, address = f.parameters
    pool = address.cast("inttoptr", "ptr")
    with f.loop(FIRST_ARRAY, _word(table, 2) + FIRST_ARRAY) as index:  # arrays come as objects
        bases.at(index, "ptr").store(_word(bases, index, "ptr").at(_DATA_FIELD, "i8").load("ptr"))
    with f.loop(_word(table, 0), _word(table, 1), len(COMMAND)) as start:
        command = table.at(start, "i64")
        code, own = _word(command, KERNEL, "ptr"), table.at(_word(command, TABLE), "i64")
        flag = _word(command, ONLY_IF)  # an offset into the arena, of a word that must be set
        wanted = flag.eq(0) | _word(bases, ARENA, "ptr").at(flag, "i8").load("i64").ne(0)
        tasks = (wanted & _word(bases, FAULT_SITE).eq(0)).select(_word(command, TASKS), 0)
        alone = (tasks < 2) | address.eq(0)
        with f.when(alone), f.loop(0, tasks) as number:
            f.call(code, [own, bases, number, _word(bases, ARENA, "ptr")])
        with f.when(~alone):
            _share_out(f, pool, [code, own, bases, _word(command, SCRATCH_BYTES)], tasks)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Threads start when a run first needs them. A second caller at the same time works alone."""

    def __init__(self, target: Target, threads: int) -> None:
        self.threads = threads
        runner, worker = kernels = _runner(target), _worker(target)
        compile_kernels(kernels, target)
        words = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64
        self.run_alone = ctypes.CFUNCTYPE(None, *words)(runner.address)
        self._work = ctypes.CFUNCTYPE(None, *words)(worker.address)
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        spare = np.zeros(_SHARES + (self.threads + 1) * _LINE, np.int64)
        self._state = state = spare[-spare.ctypes.data // 8 % _LINE :]
        if sys.platform == "win32":
            relinquish = ctypes.windll.kernel32.SwitchToThread
        else:
            relinquish = ctypes.CDLL(None).sched_yield
        state[_THREADS], state[_YIELD] = (
            self.threads,
            ctypes.cast(relinquish, ctypes.c_void_p).value or 0,
        )
        self._address, self._busy = state.ctypes.data, threading.Lock()
        self._started = False
        self._sleepers: list[threading.Lock] = []

    def _serve(self, thread: int, state: Any) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._work(state.ctypes.data, None, thread)
            self._sleepers.append(alarm)
            alarm.acquire()

    def run(self, table: int, bases: Any) -> None:
        if not self._busy.acquire(blocking=False):
            return self.run_alone(table, bases, 0)  # type: ignore[no-any-return]
        try:
            if not self._started:
                self._started = True
                for thread in range(1, self.threads):
                    threading.Thread(
                        target=self._serve, args=(thread, self._state), daemon=True
                    ).start()
            while self._sleepers:
                self._sleepers.pop().release()
            self.run_alone(table, bases, self._address)
        finally:
            self._busy.release()


shared_pool = cache(Pool)
