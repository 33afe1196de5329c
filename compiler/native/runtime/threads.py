"""A pool of POSIX threads, in generated code.

Each thread takes tasks from its own share of a command, then from the others' shares. The caller
never waits for a worker that has not started, so a busy or sleeping worker costs nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from onnx_lower.native.llvm.assembly import Operand, Value, Variable
from onnx_lower.native.llvm.kernel import FunctionCode, routine
from onnx_lower.native.runtime.heap import aligned_memory
from onnx_lower.native.runtime.state import set_word, word

# The pool is runs of words that share no cache line. Each thread has one, for its share.
_RUN = 16
_KERNEL, _TABLE, _FAULT, _SCRATCH, _SCRATCH_PITCH, THREAD_COUNT, _TAKEN, _STARTED = range(8)
_DONE, _SLEEPERS, _STOP, _MUTEX, _CONDITION, _SHARES = range(_RUN, 7 * _RUN, _RUN)
_NUMBERED = _SLEEPERS + 1  # how many workers have taken a number
_HANDLE, _IS_RUNNING = 1, 2  # after a thread's share
_PAUSES_PER_YIELD, _IDLE_PAUSES = 1 << 7, 1 << 15  # a worker sleeps after about a millisecond


def _read(pool: Value, index: Operand) -> Value:
    return pool.f.emit("i64", 0, f"load atomic i64, {pool.at(index, 'i64')} acquire, align 8")


def _publish(pool: Value, index: Operand, value: Operand) -> None:
    pool.f.line(f"store atomic {pool.f.size(value)}, {pool.at(index, 'i64')} release, align 8")


def _posix(pool: Value, name: str, *objects: int) -> None:
    pool.f.call(f"pthread_{name}", [pool.at(index, "i64") for index in objects], "i32")


@contextmanager
def _locked(pool: Value) -> Iterator[None]:
    _posix(pool, "mutex_lock", _MUTEX)
    yield
    _posix(pool, "mutex_unlock", _MUTEX)


def _relax(f: FunctionCode, waited: Value) -> None:
    """Spins politely. Yielding lets a thread that shares this core get on with its task."""
    if f.target.is_x86:
        f.call("llvm.x86.sse2.pause", [])
    elif f.target.is_arm:
        f.call("llvm.aarch64.isb", [f.constant(15, "i32")])
    with f.when((waited & (_PAUSES_PER_YIELD - 1)).eq(_PAUSES_PER_YIELD - 1)):
        f.call("sched_yield", [], "i32")


@routine("ptr", "i64", result="i64")
def _work(f: FunctionCode) -> None:
    """Runs tasks until none is left, and gives their number.

    A share is one word: its end above its next task. The job is read only after a task is
    claimed, as the job cannot change while that task is unfinished.
    """
    pool, thread = f.parameters
    finished, threads = Variable(f.size(0)), word(pool, THREAD_COUNT)
    with f.loop(thread, thread + threads) as turn:
        share = (turn < threads).select(turn, turn - threads) * _RUN + _SHARES

        def has_task(bits: Value) -> Value:
            return (bits & 0xFFFFFFFF) < (bits >> 32)

        with f.while_(lambda: has_task(_read(pool, share))):
            claimed = pool.at(share, "i64").atomic("add", 1)
            with f.when(has_task(claimed)):
                scratch = word(pool, _SCRATCH, "ptr").at(thread * word(pool, _SCRATCH_PITCH), "i8")
                args = [word(pool, _TABLE, "ptr"), word(pool, _FAULT, "ptr"), claimed & 0xFFFFFFFF]
                f.call(word(pool, _KERNEL, "ptr"), [*args, scratch])
                finished.set(finished.get() + 1)
    with f.when(finished.get() > 0):
        pool.at(_DONE, "i64").atomic("add", finished.get())
    f.give(finished.get())


@routine("ptr", result="ptr")
def _worker(f: FunctionCode) -> None:
    (pool,) = f.parameters
    thread, waited = pool.at(_NUMBERED, "i64").atomic("add", 1) + 1, Variable(f.size(0))
    with f.while_(lambda: _read(pool, _STOP).eq(0)):
        waited.set((f.use(_work(f.target), pool, thread) > 0).select(0, waited.get() + 1))
        _relax(f, waited.get())
        with f.when(waited.get() > _IDLE_PAUSES), _locked(pool):
            waited.set(0)
            with f.when(_read(pool, _STOP).eq(0)):
                _publish(pool, _SLEEPERS, 1)
                _posix(pool, "cond_wait", _CONDITION, _MUTEX)
    f.give(f.null)


def _wake(pool: Value) -> None:
    with _locked(pool):
        _publish(pool, _SLEEPERS, 0)
        _posix(pool, "cond_broadcast", _CONDITION)


def _start_workers(f: FunctionCode, pool: Value) -> None:
    """The others take the tasks of a thread that cannot be started."""
    set_word(pool, _STARTED, 1)
    with f.loop(1, word(pool, THREAD_COUNT)) as thread:
        own = pool.at(thread * _RUN + _SHARES, "i64")
        args = [own.at(_HANDLE, "i64"), f.null, f.address_of(_worker(f.target)), pool]
        failure = f.call("pthread_create", args, "i32")
        set_word(own, _IS_RUNNING, failure.eq(0).cast("zext", "i64"))


def share_out(
    f: FunctionCode, pool: Value, job: Sequence[Value], first: Value, tasks: Value
) -> None:
    """`job` is the kernel, its table, its fault words, its scratch memory and that one's pitch."""
    for index, value in enumerate(job):
        set_word(pool, index, value)
    set_word(pool, _DONE, 0)
    threads = word(pool, THREAD_COUNT)
    with f.loop(0, threads) as thread:
        start, end = (first + turn * tasks // threads for turn in (thread, thread + 1))
        _publish(pool, thread * _RUN + _SHARES, end << 32 | start)
    with f.when(word(pool, _STARTED).eq(0)):
        _start_workers(f, pool)
    with f.when(_read(pool, _SLEEPERS).ne(0)):
        _wake(pool)
    f.use(_work(f.target), pool, 0)
    waited = Variable(f.size(0))
    with f.while_(lambda: _read(pool, _DONE) < tasks):
        _relax(f, waited.get())
        waited.set(waited.get() + 1)


@contextmanager
def borrowed(pool: Value) -> Iterator[Value]:
    """Whether the workers are this caller's. A second caller at the same time works alone."""
    f = pool.f
    is_ours = Variable(f.constant(0, "i1"))
    with f.when(word(pool, THREAD_COUNT) > 1):
        is_ours.set(pool.at(_TAKEN, "i64").atomic("xchg", 1).eq(0))
    yield is_ours.get()
    with f.when(is_ours.get()):
        _publish(pool, _TAKEN, 0)


@routine("i64", result="ptr")
def open_pool(f: FunctionCode) -> None:
    """Its threads start when a run first needs them. Gives null if there is no memory."""
    (threads,) = f.parameters
    size = (threads * _RUN + _SHARES) * 8
    pool = f.use(aligned_memory(f.target), size)
    with f.when(pool.ne(f.null)):
        f.call("memset", [pool, f.constant(0, "i32"), size], "ptr")
        set_word(pool, THREAD_COUNT, threads)
        f.call("pthread_mutex_init", [pool.at(_MUTEX, "i64"), f.null], "i32")
        f.call("pthread_cond_init", [pool.at(_CONDITION, "i64"), f.null], "i32")
    f.give(pool)


@routine("ptr")
def close_pool(f: FunctionCode) -> None:
    (pool,) = f.parameters
    _publish(pool, _STOP, 1)
    _wake(pool)
    with f.loop(1, word(pool, THREAD_COUNT)) as thread:
        own = pool.at(thread * _RUN + _SHARES, "i64")
        with f.when(word(own, _IS_RUNNING).ne(0)):
            f.call("pthread_join", [word(own, _HANDLE), f.null], "i32")
    _posix(pool, "cond_destroy", _CONDITION)
    _posix(pool, "mutex_destroy", _MUTEX)
    f.call("free", [pool])
