"""A session is one array of words: these, then the host code's own."""

from __future__ import annotations

from enum import IntEnum

from onnx_lower.native.llvm.assembly import Operand, Value
from onnx_lower.native.llvm.kernel import FAULT

LINE = 64  # bytes


class Status(IntEnum):
    OK = 0
    BAD_INPUT = 1  # a wrong type, rank or size
    FAILED_CHECK = 2  # an assertion, or an index out of range
    OUT_OF_MEMORY = 3
    WRONG_PROCESSOR = 4
    BAD_WEIGHTS = 5
    INTERRUPTED = 6


# A block of the heap starts with these words. The list of blocks is in order of their offsets.
BLOCK = NEXT, PREVIOUS, LOW, HIGH, USERS, IS_APART = range(6)
# A slot is memory that lasts from run to run, and only grows.
SLOT = ADDRESS, CAPACITY = range(2)
# A command is these words, and then its kernel's table.
COMMAND = TASKS, SCRATCH_BYTES, IS_SHARED, SUBJECT, NANOSECONDS, KERNEL = range(6)

(
    SELF,  # the session's address, in a library
    CODE,
    TEXTS,
    MESSAGE,  # the number of its first word
    MESSAGE_BYTES,
    INPUTS,
    OUTPUTS,
    POOL,
    THREADS,
    DRAWS,  # how many random ops have run
    ENTROPY,
    IS_TIMED,
    POLL,  # a function that says whether to stop, or null
    DEADLINE,
    THREAD_STATE,  # Python's
    DEFECT,  # a status that every run gives
    WEIGHTS,  # a mapping of their file
    PEAK,  # of the heap
    SLOTS_END,
    HEAP,  # a block that is both ends of the list
) = range(len(FAULT), len(FAULT) + 20)
ARENA = HEAP + len(BLOCK)
SCRATCH = ARENA + len(SLOT)
RESULTS = SCRATCH + len(SLOT)  # two slots for each


def word(base: Value, index: Operand, kind: str = "i64") -> Value:
    return base.at(index, "i64").load(kind)


def set_word(base: Value, index: Operand, value: Operand) -> None:
    base.at(index, "i64").store(base.f.size(value))
