"""A small language for writing LLVM IR as text, which is far quicker than `llvmlite.ir`.

Values have Python's operators; integers are signed unless a method says otherwise. Variables
live on the stack until SROA makes registers of them.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import source_hash
from typing import Any, TypeAlias, TypeVar

Operand: TypeAlias = "Value | int | float"
_Case = TypeVar("_Case", bound=int)
BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4, "double": 8, "ptr": 8}
_MANGLED = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def _operator(whole: str, real: str = "", swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = self.paired(other)
        return (
            b.binary(real if self.is_float else whole, a)
            if swap
            else a.binary(real if self.is_float else whole, b)
        )

    return method


def _comparison(whole: str, real: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self.compare(real if self.is_float else whole, other)


class Value:
    """A scalar, or with `lanes` a vector."""

    __slots__ = ("element", "f", "lanes", "name")

    def __init__(self, f: Code, element: str, lanes: int, name: str) -> None:
        self.f, self.element, self.lanes, self.name = f, element, lanes, name

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def mangled(self) -> str:
        return (f"v{self.lanes}" if self.lanes else "") + _MANGLED.get(self.element, self.element)

    @property
    def is_float(self) -> bool:
        return self.element in ("half", "float", "double")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Value:
        if not isinstance(other, Value):
            return self.f.constant(other, self.element, self.lanes)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def paired(self, other: Operand) -> tuple[Value, Value]:
        other = self.like(other)
        return other.like(self), other

    def binary(self, instruction: str, other: Operand) -> Value:
        a, b = self.paired(other)
        return self.f.emit(a.element, a.lanes, f"{instruction} {a}, {b.name}")

    def compare(self, predicate: str, other: Operand) -> Value:
        a, b = self.paired(other)
        return self.f.emit(
            "i1", a.lanes, f"{'fcmp' if a.is_float else 'icmp'} {predicate} {a}, {b.name}"
        )

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swap=True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")  # of sizes, never negative
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    eq, ne, below = _comparison("eq", "oeq"), _comparison("ne", "une"), _comparison("ult", "")

    def __neg__(self) -> Value:
        return self.f.emit(self.element, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def select(self, yes: Operand, no: Operand) -> Value:
        a, b = yes.paired(no) if isinstance(yes, Value) else no.paired(yes)[::-1]  # type: ignore[union-attr]
        a, b = self.like(a), self.like(b)
        return self.f.emit(a.element, a.lanes, f"select {self}, {a}, {b}")

    def min(self, other: Operand) -> Value:
        """A NaN in `self` stays; one in `other` is lost."""
        return (self > other).select(other, self)

    def max(self, other: Operand) -> Value:
        return (self < other).select(other, self)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        args = [self, *map(self.like, others)]
        return self.f.call(f"llvm.{name}.{self.mangled}", args, self.element, self.lanes)

    def times_plus(self, factor: Operand, term: Operand) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def cast(self, instruction: str, element: str, lanes: int | None = None) -> Value:
        result = Value(self.f, element, self.lanes if lanes is None else lanes, "")
        if result.type == self.type:
            return self
        return self.f.emit(element, result.lanes, f"{instruction} {self} to {result.type}")

    def bits(self, element: str, lanes: int | None = None) -> Value:
        return self.cast("bitcast", element, lanes)

    def any(self) -> Value:
        return self.bits(f"i{self.lanes}", 0).ne(0) if self.lanes else self

    def by_lanes(self, function: str, *others: Value) -> Value:
        """Calls a function of the C library on each lane."""
        if not self.lanes:
            return self.f.call(function, [self, *others], self.element)
        result = Value(self.f, self.element, self.lanes, "poison")
        for at in range(self.lanes):
            y = self.f.call(function, [x.lane(at) for x in (self, *others)], self.element)
            result = self.f.emit(self.element, self.lanes, f"insertelement {result}, {y}, i32 {at}")
        return result

    def splat(self, lanes: int) -> Value:
        if not lanes:
            return self
        first = self.f.emit(
            self.element, 1, f"insertelement <1 x {self.element}> poison, {self}, i32 0"
        )
        return first.shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        if not self.lanes:
            return self
        return self.f.emit(self.element, 0, f"extractelement {self}, i32 {index}")

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        mask = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
        second = other or f"{self.type} poison"
        return self.f.emit(
            self.element,
            len(picks),
            f"shufflevector {self}, {second}, <{len(picks)} x i32> <{mask}>",
        )

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes pairwise."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.lane(0)

    # Pointers.

    def at(self, index: Operand, element: str = "float") -> Value:
        index = self.f.size(index)
        return self.f.emit("ptr", index.lanes, f"getelementptr {element}, {self}, {index}")

    def load(
        self, element: str = "float", lanes: int = 0, mask: Value | None = None, other: Operand = 0
    ) -> Value:
        """A vector of pointers gathers. Lanes outside the mask are not read, and get `other`."""
        result = Value(self.f, element, lanes, "")
        if mask is None and not self.lanes:
            return self.f.emit(element, lanes, f"load {result.type}, {self}, align 1")
        name = f"llvm.masked.{'gather' if self.lanes else 'load'}.{result.mangled}.{self.mangled}"
        args = [
            self,
            self.f.constant(1, "i32"),
            mask or self.f.constant(1, "i1", lanes),
            result.like(other),
        ]
        return self.f.call(name, args, element, lanes)

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Changes a word, and gives what it was."""
        return self.f.emit(
            "i64", 0, f"atomicrmw {operation} {self}, {self.f.size(operand)} acq_rel"
        )

    def prefetch(self, to_write: bool = False) -> None:
        """Into the second-level cache, or the first to write. Any address will do."""
        options = (1, 3, 1) if to_write else (0, 2, 1)
        self.f.call("llvm.prefetch.p0", [self, *(self.f.constant(n, "i32") for n in options)])

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.f.line(f"store {value}, {self}, align 1")
        else:
            self.f.call(
                f"llvm.masked.store.{value.mangled}.p0",
                [value, self, self.f.constant(1, "i32"), mask],
            )


class Variable:
    def __init__(self, initial: Value) -> None:
        self.initial, self.slot = initial, initial.f.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self.slot.load(self.initial.element, self.initial.lanes)

    def set(self, value: Operand) -> None:
        self.slot.store(self.initial.like(value))


def joined(parts: Sequence[Value]) -> Value:
    """Equal vectors end to end, followed by poison up to a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], None])
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]


def sums_of(vectors: Sequence[Value]) -> Value:
    """A lane for the sum of each vector's lanes. Their number is a power of two."""
    count = len(vectors)
    while len(vectors) * vectors[0].lanes > count:
        pairs = zip(vectors[::2], [*vectors[1::2], None])
        lanes = vectors[0].lanes * (2 if len(vectors) > 1 else 1)
        vectors = [
            a.shuffle(range(0, lanes, 2), b) + a.shuffle(range(1, lanes, 2), b) for a, b in pairs
        ]
    return joined(vectors)


class Code:
    """The body of one function."""

    def __init__(self, *parameters: str, result: str = "void") -> None:
        self.result, self.null = result, Value(self, "ptr", 0, "null")
        self.parameters = [
            Value(self, kind, 0, f"%p{index}") for index, kind in enumerate(parameters)
        ]
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, element, lanes, name)

    def constant(self, number: Any, element: str, lanes: int = 0) -> Value:
        def text(item: Any) -> str:
            if element not in ("float", "double"):
                return str(int(item))
            exact = struct.unpack("f", struct.pack("f", item))[0] if element == "float" else item
            return f"0x{struct.pack('>d', exact).hex()}"

        if isinstance(number, Sequence):
            return Value(
                self, element, len(number), f"<{', '.join(f'{element} {text(n)}' for n in number)}>"
            )
        return Value(
            self, element, lanes, f"splat ({element} {text(number)})" if lanes else text(number)
        )

    def size(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.constant(number, "i64")

    def stack(self, of: str, count: int = 1) -> Value:
        name = f"%{self.fresh()}"
        self.entry.append(f"{name} = alloca {of}{f', i64 {count}, align 64' if count > 1 else ''}")
        return Value(self, "ptr", 0, name)

    def call(
        self, callee: str | Value, args: Sequence[Operand], element: str = "void", lanes: int = 0
    ) -> Value:
        values, result = list(map(self.size, args)), Value(self, element, lanes, "")
        if isinstance(callee, str):
            self.declarations.add(
                f"declare {result.type} @{callee}({', '.join(v.type for v in values)})"
            )
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        text = f"call {result.type} {target}({', '.join(map(str, values))})"
        if element != "void":
            return self.emit(element, lanes, text)
        self.line(text)
        return result

    def call_variadic(self, callee: str, fixed: Sequence[Value], others: Sequence[Value]) -> Value:
        """For a C function that gives an int."""
        kinds = ", ".join([*(value.type for value in fixed), "..."])
        self.declarations.add(f"declare i32 @{callee}({kinds})")
        arguments = ", ".join(map(str, (*fixed, *others)))
        return self.emit("i32", 0, f"call i32 ({kinds}) @{callee}({arguments})")

    def string(self, text: str) -> Value:
        data = text.encode(errors="backslashreplace") + b"\0"
        name = f"@text.{digest(data)}"
        self.declarations.add(f"{name} = private constant {byte_array(data)}")
        return Value(self, "ptr", 0, name)

    def give(self, value: Operand) -> None:
        """Returns."""
        given = value if isinstance(value, Value) else self.constant(value, self.result)
        self.line(f"ret {given}\n{self.fresh()}:")

    def cases(self, number: Value, choices: Iterable[_Case]) -> Iterator[_Case]:
        """Runs its loop's body for each choice, to write what is done where `number` is that."""
        labels, after = {choice: self.fresh() for choice in choices}, self.fresh()
        table = " ".join(f"{number.like(int(n))}, label %{label}" for n, label in labels.items())
        self.line(f"switch {number}, label %{after} [{table}]")
        for choice, label in labels.items():
            self.line(f"{label}:")
            yield choice
            self.line(f"br label %{after}")
        self.line(f"{after}:")

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes, for any count."""
        narrow = count.max(0).min(lanes).cast("trunc", "i16" if lanes > 16 else "i32")
        return self.constant(range(lanes), narrow.element) < narrow

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.line(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, inside, after = self.fresh(), self.fresh(), self.fresh()
        self.line(f"br label %{test}\n{test}:")
        self.line(f"br {condition()}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.line(f"br label %{test}\n{after}:")

    @contextmanager
    def loop(self, start: Operand, end: Operand, step: Operand = 1) -> Iterator[Value]:
        counter, inside, after = Variable(self.size(start)), self.fresh(), self.fresh()
        self.line(f"br {self.size(start) < end}, label %{inside}, label %{after}\n{inside}:")
        index = counter.get()
        yield index
        counter.set(following := index + step)
        self.line(f"br {following < end}, label %{inside}, label %{after}\n{after}:")

    def vectors(
        self, count: Value, lanes: int, is_whole: bool = False
    ) -> Iterator[tuple[Value, Value | None]]:
        """Runs its loop's body twice: to write the whole vectors, then the masked remainder.

        With `is_whole` there is no remainder, as a last whole vector does no harm.
        """
        whole = count if is_whole else count & -lanes
        with self.loop(0, whole, lanes) as index:
            yield index, None
        if not is_whole:
            with self.when(whole < count):
                yield whole, self.first_lanes(count - whole, lanes)

    def unravel(self, index: Value, sizes: Sequence[Value]) -> list[Value]:
        """Row-major coordinates. The first axis has no entry in `sizes`."""
        coordinates = []
        for size in reversed(sizes):
            outer = index // size
            coordinates.append(index - outer * size)
            index = outer
        return [index, *reversed(coordinates)]

    def text(self, name: str, attributes: str = "", is_private: bool = False) -> str:
        parameters = ", ".join(map(str, self.parameters))
        head = (
            f"define {'internal ' * is_private}{self.result} @{name}({parameters}) {attributes} {{"
        )
        end = "ret void" if self.result == "void" else "unreachable"
        return "\n".join([head, *self.entry, *self.lines, end, "}"])


def byte_array(data: bytes) -> str:
    """A constant, with its type."""
    escaped = "\\" * bool(data) + data.hex("\\")
    return f'[{len(data)} x i8] c"{escaped}"'


def digest(data: bytes) -> str:
    """For a name. Importing `hashlib` would load megabytes of OpenSSL."""
    return source_hash(data).hex()
