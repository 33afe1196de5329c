"""The generated function that runs host code, in this process and in a library alike."""

from __future__ import annotations

import time
from collections.abc import Callable

from onnx_lower.native.llvm.assembly import Operand, Value, Variable
from onnx_lower.native.llvm.kernel import FAULT_SITE, FAULT_SIZE, FAULT_VALUE, FunctionCode, routine
from onnx_lower.native.runtime import heap, state, threads
from onnx_lower.native.runtime.code import HIGHEST, INSTRUCTION, LOWEST, Op
from onnx_lower.native.runtime.state import LINE, Status, set_word, word

_WAVE = 512  # tasks for each thread, between two looks at whether to stop
_CLOCK, _COARSE_CLOCK = 1, 6  # Linux's monotonic ones
_MAX_TASKS = 2**31 - 1
_NO_MEMORY = "%sthere is not enough memory for %lld bytes"


def nanoseconds(f: FunctionCode, is_coarse: bool = False) -> Value:
    """The coarse clock ticks every few milliseconds, and is far quicker to read."""
    now = f.stack("i64", 2)
    clock = (_COARSE_CLOCK if is_coarse else _CLOCK) if f.target.is_linux else time.CLOCK_MONOTONIC
    f.call("clock_gettime", [f.constant(clock, "i32"), now], "i32")
    return word(now, 0) * 1_000_000_000 + word(now, 1)


def message_of(session: Value) -> Value:
    return session.at(word(session, state.MESSAGE), "i64")


def write_message(session: Value, template: str, *values: Value) -> None:
    """The template is always ours. Text from a model is only ever one of the values."""
    f = session.f
    fixed = [message_of(session), word(session, state.MESSAGE_BYTES), f.string(template)]
    f.call_variadic("snprintf", fixed, values)


def _fail(session: Value, status: Status, template: str, text: Value, *numbers: Value) -> None:
    write_message(session, template, word(session, state.TEXTS, "ptr").at(text, "i8"), *numbers)
    session.f.give(status)


def _heed_interrupts(f: FunctionCode, session: Value) -> None:
    poll = word(session, state.POLL, "ptr")
    with f.when(poll.ne(f.null)), f.when(f.call(poll, [session], "i32").ne(0)):
        f.give(Status.INTERRUPTED)


@routine("ptr", "ptr", "i64", result="i64")
def _launch(f: FunctionCode) -> None:
    session, command, has_workers = f.parameters
    tasks, count = word(command, state.TASKS), word(session, state.THREADS)
    slot, subject = session.at(state.SCRATCH, "i64"), word(command, state.SUBJECT)
    with f.when(tasks <= 0):
        f.give(Status.OK)
    wanted = _times_plus(word(command, state.SCRATCH_BYTES), count, count * LINE)
    scratch = f.use(heap.reserve(f.target), slot, wanted)
    with f.when(scratch.eq(f.null)):
        _fail(session, Status.OUT_OF_MEMORY, _NO_MEMORY, subject, wanted)
    with f.when(tasks > _MAX_TASKS):
        _fail(session, Status.OUT_OF_MEMORY, "%sits tensors are too large", subject)
    kernel, table = word(command, state.KERNEL, "ptr"), command.at(len(state.COMMAND), "i64")
    with f.loop(0, tasks, count * _WAVE) as first:
        wave = (tasks - first).min(count * _WAVE)
        together = has_workers.ne(0) & (wave > 1) & word(command, state.IS_SHARED).ne(0)
        with f.when(~together), f.loop(first, first + wave) as number:
            f.call(kernel, [table, session, number, scratch])
        with f.when(together):
            job = [kernel, table, session, scratch, word(slot, state.CAPACITY) // count & -LINE]
            threads.share_out(f, word(session, state.POOL, "ptr"), job, first, wave)
        with f.when((site := word(session, FAULT_SITE)).ne(0)):
            index, size = word(session, FAULT_VALUE), word(session, FAULT_SIZE)
            given = (index < 0).select(index - size, index)  # the lowering has added the size
            template = "%sindex %lld is out of range for size %lld"
            _fail(session, Status.FAILED_CHECK, template, site, given, size)
        _heed_interrupts(f, session)
    f.give(Status.OK)


def _times_plus(a: Value, b: Value, c: Value) -> Value:
    total = a.cast("sext", "i128") * b.cast("sext", "i128") + c.cast("sext", "i128")
    return total.min(HIGHEST).max(LOWEST).cast("trunc", "i64")


def _divide(a: Value, b: Value, _: Value) -> Value:
    divisor = (b.eq(0) | b.eq(-1)).select(1, b)
    quotient = a.binary("sdiv", divisor)
    is_rounded_up = (quotient * divisor).ne(a) & ((a ^ divisor) < 0)
    floored = quotient - is_rounded_up.cast("zext", "i64")
    return b.eq(0).select(0, b.eq(-1).select(a.like(0).intrinsic("ssub.sat", a), floored))


def _read(address: Value, size: Value, is_signed: Value) -> Value:
    f, spare_bits = address.f, 64 - size * 8
    bits = Variable(f.size(0))
    for count in f.cases(size, [1, 2, 4, 8]):
        bits.set(_pointer(address).load(f"i{8 * count}").cast("zext", "i64"))
    return is_signed.ne(0).select((bits.get() << spare_bits) >> spare_bits, bits.get())


def _pointer(address: Value) -> Value:
    return address.cast("inttoptr", "ptr")


_ARITHMETIC: dict[Op, Callable[[Value, Value, Value], Value]] = {
    Op.TIMES_PLUS: _times_plus,
    Op.SUBTRACT: lambda a, b, _: a.intrinsic("ssub.sat", b),
    Op.DIVIDE: _divide,
    Op.MINIMUM: lambda a, b, _: a.min(b),
    Op.MAXIMUM: lambda a, b, _: a.max(b),
    Op.SELECT: lambda a, b, c: a.ne(0).select(b, c),
    Op.EQUAL: lambda a, b, _: a.eq(b).cast("zext", "i64"),
    Op.AT_LEAST: lambda a, b, _: (a >= b).cast("zext", "i64"),
    Op.READ: _read,
}


def _launch_timed(f: FunctionCode, session: Value, command: Value, has_workers: Value) -> None:
    is_timed = word(session, state.IS_TIMED).ne(0)

    def add_time(sign: Operand) -> None:
        with f.when(is_timed):
            total = word(command, state.NANOSECONDS) + nanoseconds(f) * sign
            set_word(command, state.NANOSECONDS, total)

    add_time(-1)
    status = f.use(_launch(f.target), session, command, has_workers)
    add_time(1)
    with f.when(status.ne(Status.OK)):
        f.give(status)


@routine("ptr", "i64", result="i64")
def _execute(f: FunctionCode) -> None:
    session, has_workers = f.parameters
    code, counter = word(session, state.CODE, "ptr"), Variable(f.size(0))
    with f.while_(lambda: f.constant(1, "i1")):
        here = counter.get()
        counter.set(here + INSTRUCTION)
        number, target, *operands = (
            code.at(here + at, "i32").load("i32").cast("zext", "i64") for at in range(INSTRUCTION)
        )
        a, b, c = (word(session, operand) for operand in operands)
        for op in f.cases(number, Op):
            match op:
                case Op.END:
                    f.give(Status.OK)
                case Op.WRITE:
                    _pointer(a).store(b)
                case Op.COPY:
                    f.call("memmove", [_pointer(a), _pointer(b), c], "ptr")
                case Op.JUMP_UNLESS:
                    with f.when(a.eq(0)):
                        counter.set(target)
                        with f.when(target < here):
                            _heed_interrupts(f, session)
                case Op.CHECK:
                    with f.when(a.eq(0)):
                        _fail(session, Status.FAILED_CHECK, "%s", b)
                case Op.CHECK_INPUT:
                    with f.when(a.eq(0)):
                        _fail(session, Status.BAD_INPUT, "%s%lld", b, c)
                case Op.ALLOCATE | Op.RESERVE:
                    if op is Op.ALLOCATE:
                        memory = f.use(heap.allocate(f.target), session, a)
                    else:
                        memory = f.use(heap.reserve(f.target), session.at(c, "i64"), a)
                    with f.when(memory.eq(f.null)):
                        _fail(session, Status.OUT_OF_MEMORY, _NO_MEMORY, b, a)
                    set_word(session, target, memory)
                case Op.RETAIN | Op.RELEASE:
                    heap.count_user(_pointer(a), 1 if op is Op.RETAIN else -1)
                case Op.LAUNCH:
                    _launch_timed(f, session, session.at(target, "i64"), has_workers)
                case _:
                    result = _ARITHMETIC[op](a, b, c)
                    # Most tables are as in the last run, and then stay in the workers' caches.
                    with f.when(result.ne(word(session, target))):
                        set_word(session, target, result)


@routine("ptr", result="i64")
def run(f: FunctionCode) -> None:
    """Gives a status. Whatever that is, the session can run again."""
    (session,) = f.parameters
    pool = word(session, state.POOL, "ptr")
    set_word(session, state.THREADS, word(pool, threads.THREAD_COUNT))
    set_word(session, FAULT_SITE, 0)
    message_of(session).store(f.constant(0, "i8"))
    heap.start(session)
    with threads.borrowed(pool) as has_workers:
        status = f.use(_execute(f.target), session, has_workers.cast("zext", "i64"))
    heap.clear(session)
    f.give(status)
