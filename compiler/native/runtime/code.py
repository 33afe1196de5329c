"""Host code: what a model does between its kernels, as instructions on a session's words.

It is data that one small generated function runs. LLVM would take seconds to compile as much.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum, auto
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnx_lower.dialects.dtypes import I32, I64, U8, Array
from onnx_lower.dialects.names import Origin
from onnx_lower.native.llvm.kernel import Kernel
from onnx_lower.native.runtime import state

LOWEST, HIGHEST = -(2**63), 2**63 - 1
INSTRUCTION = 5  # numbers of 32 bits
_ROOM_FOR_CAUSE = 256  # bytes of a message, after its subject


class Op(IntEnum):
    """An instruction is an op, the word that it sets, and the words `a`, `b` and `c`."""

    END = 0
    TIMES_PLUS = auto()  # arithmetic saturates, so that a huge size cannot look small
    SUBTRACT = auto()
    DIVIDE = auto()  # rounds down; by 0 it gives 0
    MINIMUM = auto()
    MAXIMUM = auto()
    SELECT = auto()
    EQUAL = auto()
    AT_LEAST = auto()
    READ = auto()  # `b` bytes at `a`, signed if `c`
    WRITE = auto()  # the word `b` at `a`
    COPY = auto()  # to `a`, from `b`, `c` bytes
    JUMP_UNLESS = auto()  # it names an instruction, and sets no word
    CHECK = auto()  # `a` holds, or the run fails with the text `b`
    CHECK_INPUT = auto()  # likewise, and the number `c` follows the text
    ALLOCATE = auto()  # a block of `a` bytes, for the subject `b`
    RETAIN = auto()  # the block `a`, which may be null
    RELEASE = auto()
    RESERVE = auto()  # `a` bytes for the subject `b`, in the slot that starts at word number `c`
    LAUNCH = auto()  # it names a command


_FOLDS: dict[Op, Callable[..., int]] = {
    Op.TIMES_PLUS: lambda a, b, c: a * b + c,
    Op.SUBTRACT: operator.sub,
    Op.DIVIDE: lambda a, b: b and a // b,
    Op.MINIMUM: min,
    Op.MAXIMUM: max,
    Op.SELECT: lambda a, b, c: b if a else c,
    Op.EQUAL: operator.eq,
    Op.AT_LEAST: operator.ge,
}


class Word:
    """A number that is known only at run time. Its operators add instructions."""

    __slots__ = ("code", "index")

    def __init__(self, code: HostCode, index: int) -> None:
        self.code, self.index = code, index

    def __add__(self, other: Number) -> Number:
        return computed(Op.TIMES_PLUS, self, 1, other)

    def __mul__(self, other: Number) -> Number:
        return computed(Op.TIMES_PLUS, self, other, 0)

    def __sub__(self, other: Number) -> Number:
        return computed(Op.SUBTRACT, self, other)

    def __floordiv__(self, other: Number) -> Number:
        return computed(Op.DIVIDE, self, other)

    def __rfloordiv__(self, other: Number) -> Number:
        return computed(Op.DIVIDE, other, self)

    def __ge__(self, other: Number) -> Number:
        return computed(Op.AT_LEAST, self, other)

    def __le__(self, other: Number) -> Number:
        return computed(Op.AT_LEAST, other, self)

    def __gt__(self, other: Number) -> Number:
        return self >= other + 1

    def __lt__(self, other: Number) -> Number:
        return self + 1 <= other

    def __bool__(self) -> bool:
        raise AssertionError("a word is known only at run time")

    __radd__, __rmul__ = __add__, __mul__


Number: TypeAlias = int | Word


def computed(op: Op, *operands: Number) -> Number:
    a, b = operands[:2]
    if op is Op.SELECT and isinstance(a, int):
        return b if a else operands[2]
    if op is Op.TIMES_PLUS and type(b) is int and not b:
        return operands[2]
    if op is Op.TIMES_PLUS and b == 1 and operands[2] == 0:
        return a
    for operand in operands:
        if isinstance(operand, Word):
            return operand.code.shared(op, *operands)
    return max(LOWEST, min(int(_FOLDS[op](*operands)), HIGHEST))


def larger(*numbers: Number) -> Number:
    return reduce(lambda a, b: computed(Op.MAXIMUM, a, b), numbers)


def smaller(*numbers: Number) -> Number:
    return reduce(lambda a, b: computed(Op.MINIMUM, a, b), numbers)


def chosen(condition: Number, yes: Number, no: Number) -> Number:
    return computed(Op.SELECT, condition, yes, no)


def equal(a: Number, b: Number) -> Number:
    return computed(Op.EQUAL, a, b)


class Launch(NamedTuple):
    command: int  # its first word
    kernel: str
    origin: Origin | None


class CompiledModel(NamedTuple):
    """All that a session needs. Whoever loads it adds the addresses to the words that take them."""

    words: Array
    kernels: dict[int, Kernel]
    constants: dict[int, Array]
    launches: list[Launch]


class HostCode:
    def __init__(self, result_count: int) -> None:
        self.words = [0] * (state.RESULTS + 2 * len(state.SLOT) * result_count)
        self.words[state.SLOTS_END] = len(self.words)
        self.threads = Word(self, state.THREADS)
        self.instructions: list[int] = []
        self.kernels: dict[int, Kernel] = {}
        self.constants: dict[int, Array] = {}
        self.launches: list[Launch] = []
        self.known: dict[Any, Any] = {}  # what the open regions have worked out
        self._numbers: dict[int, int] = {}
        self._derived: set[int] = set()  # words that one piece of arithmetic sets, before any use
        self._texts = bytearray(1)  # so that no text starts at 0
        self._text_starts: dict[str, int] = {}

    def new(self, initial: int = 0) -> Word:
        self.words.append(initial)
        return Word(self, len(self.words) - 1)

    def _index(self, number: Number) -> int:
        if isinstance(number, Word):
            return number.index
        if number not in self._numbers:
            self._numbers[number] = self.new(max(LOWEST, min(number, HIGHEST))).index
        return self._numbers[number]

    def emit(self, op: Op, target: int, a: Number = 0, b: Number = 0, c: Number = 0) -> None:
        self.instructions += op, target, self._index(a), self._index(b), self._index(c)

    def result(self, op: Op, *operands: Number) -> Word:
        target = self.new()
        self.emit(op, target.index, *operands)
        return target

    def shared(self, op: Op, *operands: Number) -> Word:
        """For arithmetic, which need be done only once."""
        key = op, *operands
        if key not in self.known:
            self.known[key] = self.derive(self.new().index, op, *operands)
        found: Word = self.known[key]
        return found

    def derive(self, target: int, op: Op, *operands: Number) -> Word:
        """Sets a word that nothing else sets. The instruction may move out of a loop."""
        self._derived.add(target)
        self.emit(op, target, *operands)
        return Word(self, target)

    def assign(self, target: Word, number: Number) -> None:
        self.emit(Op.TIMES_PLUS, target.index, number, 1, 0)

    def variable(self, initial: Number) -> Word:
        return self.result(Op.TIMES_PLUS, initial, 1, 0)

    def read(self, address: Number, size: int = 8, signed: bool = True) -> Word:
        return self.result(Op.READ, address, size, int(signed))

    def text(self, text: str) -> int:
        if text not in self._text_starts:
            self._text_starts[text] = len(self._texts)
            self._texts += text.encode(errors="backslashreplace") + b"\0"
        return self._text_starts[text]

    def subject(self, origin: Origin | None) -> int:
        return self.text(f"{origin}: " if origin else "")

    def address_of(self, constant: Array, offset: int = 0) -> Word:
        address = self.new(offset)
        self.constants[address.index] = constant
        return address

    @contextmanager
    def _region(self) -> Iterator[None]:
        size = len(self.known)
        yield
        while len(self.known) > size:
            self.known.popitem()

    @contextmanager
    def when(self, condition: Number) -> Iterator[None]:
        jump = len(self.instructions)
        self.emit(Op.JUMP_UNLESS, 0, condition)
        with self._region():
            yield
        self.instructions[jump + 1] = len(self.instructions)

    @contextmanager
    def while_(self, condition: Callable[[], Number]) -> Iterator[None]:
        start = len(self.instructions)
        with self._region(), self.when(condition()):
            yield
            self.emit(Op.JUMP_UNLESS, start, 0)
        self._hoist(start)

    def _hoist(self, start: int) -> None:
        """Moves before the last loop whatever would be the same in each of its turns."""
        body = [
            self.instructions[at : at + INSTRUCTION]
            for at in range(start, len(self.instructions), INSTRUCTION)
        ]
        changing = {target for op, target, *_ in body if op not in (Op.JUMP_UNLESS, Op.LAUNCH)}
        before: list[int] = []
        kept: list[list[int]] = []
        places = []
        for instruction in body:
            op, target, *operands = instruction
            places.append(len(kept))
            if op in _FOLDS and target in self._derived and changing.isdisjoint(operands):
                changing.remove(target)
                before += instruction
            else:
                kept.append(instruction)
        places.append(len(kept))
        for jump in (instruction for instruction in kept if instruction[0] == Op.JUMP_UNLESS):
            jump[1] = start + len(before) + INSTRUCTION * places[(jump[1] - start) // INSTRUCTION]
        self.instructions[start:] = chain(before, *kept)

    def finish(self) -> CompiledModel:
        self.emit(Op.END, 0)
        self.constants[state.CODE] = np.array(self.instructions, I32)
        self.constants[state.TEXTS] = np.frombuffer(self._texts, U8)
        room = max(map(len, self._texts.split(b"\0"))) + _ROOM_FOR_CAUSE
        self.words[state.MESSAGE], self.words[state.MESSAGE_BYTES] = len(self.words), room
        words = np.array(self.words + [0] * (room // 8 + 1), I64)
        return CompiledModel(words, self.kernels, self.constants, self.launches)
