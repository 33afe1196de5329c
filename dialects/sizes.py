"""Symbolic sizes: integer polynomials that fold when they can, and conditions on them.

A `Size` is an `int` or a `Term`. Comparing sizes gives a `bool` where the answer is known and a
`Condition` where it is not. In an `if`, an unknown `==` counts as "not known to be equal", so
that shapes compare as tuples; any other unknown comparison raises, and must go to `select` or
`require` instead.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from onnx_lower.dialects.errors import Invalid, Unsupported

_PROOF_DEPTH = 3
_proofs: dict[tuple[str, int], bool] = {}


class Expression:
    """`key` is canonical text: expressions with equal keys have equal values."""

    __slots__ = ("_symbols", "key")
    key: str
    _symbols: tuple[Symbol, ...]

    def __repr__(self) -> str:
        return self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.key == other.key

    def operands(self) -> Iterable[object]:
        return ()


class Atom(Expression):
    """A factor that polynomial arithmetic cannot look into, with bounds on its value."""

    __slots__ = ("high", "low")
    low: float
    high: float


class Symbol(Atom):
    """A run-time scalar: `source` itself or, with an `axis`, that size of the tensor `source`."""

    __slots__ = ("axis", "source")

    def __init__(self, serial: int, source: Any, axis: int | None, signed: bool = False) -> None:
        self.key, self.source, self.axis = f"{'si'[signed]}{serial}", source, axis
        self.low, self.high = -math.inf if signed else 0, math.inf


class Call(Atom):
    """`floordiv`, `min`, `max` or `select` applied to sizes."""

    __slots__ = ("args", "function")

    def __init__(self, function: str, args: tuple[Any, ...], low: float, high: float) -> None:
        self.key = f"{function}({','.join(map(str, args))})"
        self.function, self.args, self.low, self.high = function, args, low, high

    def operands(self) -> Iterable[object]:
        return self.args


Monomial: TypeAlias = tuple[Atom, ...]
Parts: TypeAlias = dict[Monomial, int]


class Term(Expression):
    """A sum of products of atoms. The empty product holds the constant."""

    __slots__ = ("_products", "high", "low", "parts")

    def __init__(self, parts: Parts) -> None:
        if len(parts) > 1:
            parts = dict(sorted(parts.items(), key=lambda part: (not part[0], str(part[0]))))
        self.parts = parts
        self._products: dict[object, Size] = {}  # a model's layers repeat the same few
        self.low: float = 0
        self.high: float = 0
        words = []
        for monomial, factor in parts.items():
            low: float = factor
            high: float = factor
            for atom in monomial:
                if low >= 0 and atom.low >= 0 and high and atom.high:
                    low, high = low * atom.low, high * atom.high
                else:
                    low, high = _interval_product(low, high, atom.low, atom.high)
            self.low += low
            self.high += high
            scale = [str(factor)] if factor != 1 or not monomial else []
            words.append("*".join(scale + [atom.key for atom in monomial]))
        self.key = "+".join(words)

    def operands(self) -> Iterable[object]:
        return (atom for monomial in self.parts for atom in monomial)

    @property
    def atom(self) -> Atom | None:
        """The atom that this term consists of, if that is all it is."""
        if len(self.parts) == 1:
            ((monomial, factor),) = self.parts.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def __add__(self, other: Size) -> Size:
        return _combine(self, other, 1) if isinstance(other, int | Term) else NotImplemented

    def __sub__(self, other: Size) -> Size:
        return _combine(self, other, -1) if isinstance(other, int | Term) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return _combine(other, self, -1)

    def __neg__(self) -> Size:
        return _combine(0, self, -1)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Term):
            return NotImplemented
        if isinstance(other, int) and other == 1:
            return self
        key = other.key if isinstance(other, Term) else other
        if key not in self._products:
            self._products[key] = self._times(other)
        return self._products[key]

    def _times(self, other: Size) -> Size:
        parts: Parts = {}
        for left, a in self.parts.items():
            for right, b in _parts(other).items():
                monomial = tuple(sorted(left + right, key=str)) if right else left
                parts[monomial] = parts.get(monomial, 0) + a * b
        return _size(parts)

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> Truth:  # type: ignore[override]
        if isinstance(other, Term) and self.key == other.key:
            return True
        return _is_zero(self - other) if isinstance(other, int | Term) else False

    def __ne__(self, other: object) -> Truth:  # type: ignore[override]
        return negate(self == other)

    def __ge__(self, other: Size) -> Truth:
        return _is_nonnegative(self - other) if isinstance(other, int | Term) else NotImplemented

    def __gt__(self, other: Size) -> Truth:
        return self >= other + 1 if isinstance(other, int | Term) else NotImplemented

    def __le__(self, other: Size) -> Truth:
        return _is_nonnegative(other - self) if isinstance(other, int | Term) else NotImplemented

    def __lt__(self, other: Size) -> Truth:
        return self <= other - 1 if isinstance(other, int | Term) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self != 0)

    __radd__, __rmul__, __hash__ = __add__, __mul__, Expression.__hash__


class Condition(Expression):
    """`eq`, `ne` or `ge` of two sizes, or `and` or `or` of two conditions."""

    __slots__ = ("args", "relation")

    def __init__(self, relation: str, left: Any, right: Any) -> None:
        self.key, self.relation, self.args = f"{relation}({left},{right})", relation, (left, right)

    def operands(self) -> Iterable[object]:
        return self.args

    def __and__(self, other: Truth) -> Truth:
        if isinstance(other, bool):
            return self if other else False
        return self if self == other else Condition("and", *sorted((self, other), key=str))

    def __or__(self, other: Truth) -> Truth:
        if isinstance(other, bool):
            return True if other else self
        return self if self == other else Condition("or", *sorted((self, other), key=str))

    def __bool__(self) -> bool:
        if self.relation != "eq":
            raise Unsupported("a size that must be constant here is known only at run time")
        return False

    __rand__, __ror__ = __and__, __or__


Size: TypeAlias = int | Term
Truth: TypeAlias = bool | Condition


def term(atom: Atom) -> Term:
    return Term({(atom,): 1})


def bounds(size: Size) -> tuple[float, float]:
    return (size.low, size.high) if isinstance(size, Term) else (size, size)


def call_of(size: object, function: str) -> tuple[Any, ...] | None:
    """The arguments, if `size` is just one call of `function`."""
    atom = size.atom if isinstance(size, Term) else None
    return atom.args if isinstance(atom, Call) and atom.function == function else None


def product(sizes: Iterable[Size]) -> Size:
    constant = 1
    symbolic: Size = 1
    for size in sizes:
        if isinstance(size, int):
            constant *= size
        else:
            symbolic = size * symbolic
    return symbolic * constant


def ceil_div(dividend: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


def truncating_div(dividend: Size, divisor: Size) -> Size:
    magnitude = absolute(dividend) // absolute(divisor)
    return magnitude * select(dividend >= 0, 1, -1) * select(divisor >= 0, 1, -1)


def absolute(size: Size) -> Size:
    return maximum(size, -size)


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def select(condition: Truth, yes: Size, no: Size) -> Size:
    if not isinstance(condition, Condition):
        return yes if condition else no
    if (inner := call_of(yes, "select")) and inner[0] == condition:
        yes = inner[1]
    if (inner := call_of(no, "select")) and inner[0] == condition:
        no = inner[2]
    if same(yes, no):
        return yes
    if condition.relation == "ne":
        return select(negate(condition), no, yes)
    if condition.relation == "eq" and {str(yes), str(no)} == set(map(str, condition.args)):
        return no
    if condition.relation == "eq" and _agree_where(*condition.args, yes, no):
        return no
    (yes_low, yes_high), (no_low, no_high) = bounds(yes), bounds(no)
    return term(Call("select", (condition, yes, no), min(yes_low, no_low), max(yes_high, no_high)))


def _agree_where(size: Size, value: Size, a: Size, b: Size) -> bool:
    """Whether `a` equals `b` once a symbol has that constant value."""
    symbol = size.atom if isinstance(size, Term) else None
    if not isinstance(symbol, Symbol) or isinstance(value, Term):
        return False
    if symbol not in symbols(a) and symbol not in symbols(b):
        return False
    try:
        return same(substituted(a - b, {symbol.key: value}), 0)
    except Invalid:  # it divides by zero there
        return False


def pick(index: Size, options: Iterable[Size]) -> Size:
    """`options[index]`, for an index that is in range."""
    *others, chosen = options
    for position, option in enumerate(others):
        chosen = select(index == position, option, chosen)
    return chosen


def broadcast_size(a: Size, b: Size) -> Size:
    """The other one if this is 1. That is not their maximum: 0 with 1 is 0."""
    if same(a, b) or same(b, 1):
        return a
    if isinstance(a, int) and isinstance(b, int) and a != 1:
        raise Invalid(f"sizes {a} and {b} do not broadcast")
    if isinstance(b, int) or (b == 1) is False:
        return b
    first, second = sorted((a, b), key=str) if isinstance(a, Term) else (a, b)
    return a if (a == 1) is False else select(first == 1, second, first)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be equal; quicker than `==`."""
    if isinstance(a, Term):
        return isinstance(b, Term) and a.key == b.key
    return not isinstance(b, Term) and a == b


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are known to be unequal."""
    return (a == b) is False


def negate(condition: Truth) -> Truth:
    if not isinstance(condition, Condition):
        return not condition
    left, right = condition.args
    match condition.relation:
        case "eq" | "ne":
            return Condition("ne" if condition.relation == "eq" else "eq", left, right)
        case "ge":
            return _is_nonnegative(right - left - 1)
        case "and":
            return negate(left) | negate(right)
    return negate(left) & negate(right)


def any_of(conditions: Iterable[Truth]) -> Truth:
    result: Truth = False
    for condition in conditions:
        result = result | condition
    return result


def symbols(expression: object) -> tuple[Symbol, ...]:
    if not isinstance(expression, Expression):
        return ()
    if isinstance(expression, Symbol):
        return (expression,)
    if not hasattr(expression, "_symbols"):
        found = (symbol for operand in expression.operands() for symbol in symbols(operand))
        expression._symbols = tuple(dict.fromkeys(found))
    return expression._symbols


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floordiv": operator.floordiv,
    "min": minimum,
    "max": maximum,
    "select": select,
    "eq": operator.eq,
    "ne": operator.ne,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}


def substituted(expression: Any, values: Mapping[str, Size]) -> Any:
    """A size or a condition, with the symbols that have those keys replaced."""
    if isinstance(expression, Term):
        return sum(
            product(substituted(atom, values) for atom in monomial) * factor
            for monomial, factor in expression.parts.items()
        )
    if isinstance(expression, Symbol):
        return values[expression.key] if expression.key in values else term(expression)
    if isinstance(expression, Call | Condition):
        function = expression.function if isinstance(expression, Call) else expression.relation
        return _FUNCTIONS[function](*(substituted(arg, values) for arg in expression.args))
    return expression


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the polynomial `divisor` is a factor of `dividend`."""
    if same(divisor, 0):
        return None

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_parts(size).items(), key=lambda part: (len(part[0]), list(map(str, part[0]))))

    by, by_factor = leading(divisor)
    quotient: Size = 0
    for _ in range(4 * len(_parts(dividend))):
        if same(dividend, 0):
            break
        monomial, factor = leading(dividend)
        rest = list(monomial)
        for atom in by:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % by_factor:
            return None
        step = _size({tuple(rest): factor // by_factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient if same(dividend, 0) else None


_PYTHON = {
    "floordiv": "({} // {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "select": "({1} if {0} else {2})",
    "eq": "({} == {})",
    "ne": "({} != {})",
    "ge": "({} >= {})",
    "and": "({} and {})",
    "or": "({} or {})",
}


def as_python(expression: object, name_of: Callable[[Symbol], str]) -> str:
    """Python source that computes a size or a condition."""
    if isinstance(expression, Term):
        products = [
            "*".join([str(factor), *(as_python(atom, name_of) for atom in monomial)]).removeprefix(
                "1*"
            )
            for monomial, factor in expression.parts.items()
        ]
        return (
            f"({' + '.join(products)})" if len(products) < 32 else f"sum([{', '.join(products)}])"
        )
    if isinstance(expression, Symbol):
        return name_of(expression)
    if isinstance(expression, Call | Condition):
        function = expression.function if isinstance(expression, Call) else expression.relation
        return _PYTHON[function].format(*(as_python(arg, name_of) for arg in expression.args))
    assert isinstance(expression, int)
    return str(expression)


def _parts(size: Size) -> Parts:
    return size.parts if isinstance(size, Term) else {(): size}


def _size(parts: Parts) -> Size:
    parts = {monomial: factor for monomial, factor in parts.items() if factor}
    return Term(parts) if any(parts) else parts.get((), 0)


def _combine(a: Size, b: Size, sign: int) -> Size:
    if isinstance(b, int) and b == 0:
        return a
    parts = dict(_parts(a))
    for monomial, factor in _parts(b).items():
        parts[monomial] = parts.get(monomial, 0) + sign * factor
    return _size(parts)


def _interval_product(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    corners = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
    return min(corners), max(corners)


def _floordiv(dividend: Size, divisor: Size) -> Size:
    if same(divisor, 0):
        raise Invalid("integer division by zero")
    if isinstance(divisor, Term):
        quotient = exact_quotient(dividend, divisor)
        if quotient is not None:
            return quotient
        low, high = bounds(dividend)
        span = (0, high) if low >= 0 and divisor.low >= 0 else (-math.inf, math.inf)
        return term(Call("floordiv", (dividend, divisor), *span))
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return -dividend // -divisor
    # Multiples of the divisor leave the division, so that equal quotients get equal keys.
    whole = {m: f // divisor for m, f in dividend.parts.items() if not m or f % divisor == 0}
    rest = dividend - _size(whole) * divisor
    if isinstance(rest, int):
        return _size(whole)
    common = math.gcd(divisor, *(factor for monomial, factor in rest.parts.items() if monomial))
    rest, divisor = (
        Term({m: f // common for m, f in rest.parts.items() if f // common}),
        divisor // common,
    )
    offset = rest.parts.get((), 0)
    inner = call_of(rest - offset, "floordiv")
    if inner and isinstance(inner[1], int):
        numerator: Size = inner[0] + offset * inner[1]
        return _size(whole) + numerator // int(inner[1] * divisor)
    low, high = (x if math.isinf(x) else x // divisor for x in bounds(rest))
    return _size(whole) + (
        int(low) if low == high else term(Call("floordiv", (rest, divisor), low, high))
    )


def _extreme(function: str, a: Size, b: Size) -> Size:
    choose = min if function == "min" else max
    if isinstance(a, int) and isinstance(b, int):
        return choose(a, b)
    for small, large in (a, b), (b, a):
        if _proves_nonnegative(large - small):
            return small if function == "min" else large
    low, high = map(choose, bounds(a), bounds(b))
    return term(Call(function, tuple(sorted((a, b), key=str)), low, high))


def _proves_nonnegative(size: Size, depth: int = _PROOF_DEPTH) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or not depth:
        return low >= 0
    key = str(size), depth  # a key decides its bounds, so a proof holds in any graph
    if (proved := _proofs.get(key)) is None:
        if len(_proofs) > 1 << 14:
            _proofs.clear()
        proved = _proofs[key] = _proves_by_parts(size, depth)
    return proved


def _proves_by_parts(size: Size, depth: int) -> bool:
    """Replaces a call by something that it is known not to pass."""
    for monomial, factor in _parts(size).items():
        if len(monomial) != 1 or not isinstance(call := monomial[0], Call):
            continue
        rest = size - term(call) * factor
        if call.function == "floordiv":
            dividend, divisor = call.args
            if isinstance(divisor, Term):
                continue
            least = dividend if factor < 0 else dividend - divisor + 1
            # The size is whole, so it only has to exceed -1.
            if _proves_nonnegative((rest + 1) * divisor + least * factor - 1, depth - 1):
                return True
            continue
        one_suffices = call.function == ("max" if factor > 0 else "min")
        proofs = (_proves_nonnegative(rest + arg * factor, depth - 1) for arg in call.args[-2:])
        if any(proofs) if one_suffices else all(proofs):
            return True
    return False


def _sides(difference: Term) -> tuple[Size, Size]:
    """The two sides of a comparison, with the constant on the right."""
    left = _size({m: factor for m, factor in difference.parts.items() if m and factor > 0})
    return left, left - difference


def _is_nonnegative(size: Size) -> Truth:
    if isinstance(size, int) or size.low >= 0:
        return bounds(size)[0] >= 0
    if _proves_nonnegative(size):
        return True
    if _proves_nonnegative(-size - 1):
        return False
    left, right = _sides(size)
    if bounds(left)[0] >= 0 and math.isinf(bounds(right)[0]):
        # A number that is read from a tensor may be at the end of int64, so nothing is added to it.
        offset = _parts(right).get((), 0)
        left, right = left - offset, right - offset
    return Condition("ge", left, right)


def _is_zero(size: Size) -> Truth:
    if isinstance(size, int):
        return size == 0
    if (chosen := call_of(size, "select")) and same(chosen[1], 0) and same(chosen[2], 1):
        return chosen[0]  # type: ignore[no-any-return]
    common = math.gcd(*(factor for monomial, factor in size.parts.items() if monomial))
    if size.low > 0 or size.high < 0 or size.parts.get((), 0) % common:
        return False
    if len(size.parts) == 1 and len(factors := set(next(iter(size.parts)))) == 1:
        size, common = term(factors.pop()), 1  # a power is zero where its base is
    common *= 1 if next(iter(size.parts.values())) > 0 else -1
    left, right = _sides(Term({m: factor // common for m, factor in size.parts.items()}))
    for function, sign in ("min", 1), ("max", -1):
        args = call_of(left, function) if isinstance(right, int) else None
        for fixed, other in (args, args[::-1]) if args else ():
            if isinstance(fixed, int) and sign * (fixed - right) > 0:
                return _is_zero(other - right)
    return Condition("eq", left, right)
