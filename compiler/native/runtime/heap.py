"""A session's memory, in generated code.

Each block takes the lowest gap of one arena that fits, which keeps the working set small and warm.
A block that lies beyond the arena's end is allocated apart, and the next run has a larger arena.
"""

from __future__ import annotations

from onnx_lower.native.llvm.assembly import Value, Variable
from onnx_lower.native.llvm.kernel import FunctionCode, routine
from onnx_lower.native.runtime.state import (
    ADDRESS,
    ARENA,
    CAPACITY,
    HEAP,
    HIGH,
    IS_APART,
    LINE,
    LOW,
    NEXT,
    PEAK,
    PREVIOUS,
    SLOT,
    SLOTS_END,
    USERS,
    set_word,
    word,
)

_TOO_LARGE = 1 << 48
_MAX_SEARCH = 256  # blocks that are passed before the end is taken, so that time stays linear
_FIRST_GUESS, _MAX_GUESS = 32, 1 << 28  # an arena's pages cost nothing until they are used
_PAGE, _HUGE_PAGES_FROM, _MADV_HUGEPAGE = 1 << 16, 1 << 22, 14


def _rounded_up(size: Value, multiple: Value | int) -> Value:
    return (size + multiple - 1) & (0 - multiple)


@routine("i64", result="ptr")
def aligned_memory(f: FunctionCode) -> None:
    """Or null."""
    (size,) = f.parameters
    with f.when(~size.below(_TOO_LARGE)):
        f.give(f.null)
    is_large = size >= _HUGE_PAGES_FROM
    alignment = is_large.select(f.size(_PAGE), LINE)
    size = _rounded_up(size + LINE, alignment)
    memory = f.call("aligned_alloc", [alignment, size], "ptr")
    if f.target.is_linux:
        with f.when(is_large & memory.ne(f.null)):
            f.call("madvise", [memory, size, f.constant(_MADV_HUGEPAGE, "i32")], "i32")
    f.give(memory)


@routine("ptr", "i64", result="ptr")
def reserve(f: FunctionCode) -> None:
    """Gives a slot's memory, grown to that size without its contents, or null."""
    slot, size = f.parameters
    with f.when(word(slot, CAPACITY) <= size):
        f.call("free", [word(slot, ADDRESS, "ptr")])
        size = size.min(_TOO_LARGE)
        capacity = size + (size >> 3) + 1  # sizes often creep up, as a cache's do
        memory = f.use(aligned_memory(f.target), capacity)
        set_word(slot, ADDRESS, memory)
        set_word(slot, CAPACITY, memory.eq(f.null).select(0, capacity))
    f.give(word(slot, ADDRESS, "ptr"))


def start(session: Value) -> None:
    ends = session.at(HEAP, "i64")
    for index, value in (NEXT, ends), (PREVIOUS, ends), (LOW, 2**62), (HIGH, 0):
        set_word(ends, index, value)


@routine("ptr", "i64", result="ptr")
def allocate(f: FunctionCode) -> None:
    """Gives a block, or null. Its data starts a line in, and a spare line follows that."""
    session, wanted = f.parameters
    ends, arena = session.at(HEAP, "i64"), session.at(ARENA, "i64")
    with f.when(~wanted.below(_TOO_LARGE)):
        f.give(f.null)
    size = _rounded_up(wanted, LINE) + 2 * LINE
    needed = word(session, PEAK).max(size)
    with f.when(word(ends, NEXT, "ptr").eq(ends) & (word(arena, CAPACITY) < needed)):
        f.use(reserve(f.target), arena, needed.max((size * _FIRST_GUESS).min(_MAX_GUESS)))
    cursor, passed = Variable(ends), Variable(f.size(0))

    def gap() -> Value:
        return word(word(cursor.get(), NEXT, "ptr"), LOW) - word(cursor.get(), HIGH)

    with f.while_(lambda: gap() < size):
        passed.set(passed.get() + 1)
        has_time = passed.get() < _MAX_SEARCH
        cursor.set(has_time.select(word(cursor.get(), NEXT, "ptr"), word(ends, PREVIOUS, "ptr")))
    before = cursor.get()
    low = word(before, HIGH)
    is_apart = low + size > word(arena, CAPACITY)
    place = Variable(word(arena, ADDRESS, "ptr").at(low, "i8"))
    with f.when(is_apart):
        place.set(f.use(aligned_memory(f.target), size))
    block, after = place.get(), word(before, NEXT, "ptr")
    with f.when(block.ne(f.null)):
        links = {NEXT: after, PREVIOUS: before, LOW: low, HIGH: low + size}
        for index, value in {
            **links,
            USERS: f.size(1),
            IS_APART: is_apart.cast("zext", "i64"),
        }.items():
            set_word(block, index, value)
        set_word(before, NEXT, block)
        set_word(after, PREVIOUS, block)
        set_word(session, PEAK, word(session, PEAK).max(low + size))
    f.give(block)


def _free(block: Value) -> None:
    before, after = word(block, PREVIOUS, "ptr"), word(block, NEXT, "ptr")
    set_word(before, NEXT, after)
    set_word(after, PREVIOUS, before)
    with block.f.when(word(block, IS_APART).ne(0)):
        block.f.call("free", [block])


def count_user(block: Value, change: int) -> None:
    """A null block stands for memory that the session does not own."""
    f = block.f
    with f.when(block.ne(f.null)):
        set_word(block, USERS, users := word(block, USERS) + change)
        if change < 0:
            with f.when(users.eq(0)):
                _free(block)


def clear(session: Value) -> None:
    """Frees the blocks that a failed run has left."""
    ends = session.at(HEAP, "i64")
    with session.f.while_(lambda: word(ends, NEXT, "ptr").ne(ends)):
        _free(word(ends, NEXT, "ptr"))


@routine("ptr")
def free_slots(f: FunctionCode) -> None:
    (session,) = f.parameters
    with f.loop(ARENA, word(session, SLOTS_END), len(SLOT)) as slot:
        f.call("free", [word(session, slot + ADDRESS, "ptr")])
