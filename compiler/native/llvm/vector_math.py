"""float32 functions on whole vectors, within a few units in the last place. NaN stays NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_lower.dialects.torch.special import ERF_COEFFICIENTS, GELU_TANH_COEFFICIENTS
from onnx_lower.native.llvm.assembly import Value, Variable

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number in the low bits, as an exponent
_LN2_HIGH = 0.693359375  # few bits, so that whole multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2: Chebyshev interpolation.
_EXP_TAIL = (0.5, 0.166665734, 0.0416665501, 0.00836377387, 0.00139269266)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


def _reduced(x: Value) -> tuple[Value, Value]:
    """With x = n * ln(2) + r: exp(r) - 1, and n + _ROUNDER."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    return (r * r).times_plus(polynomial(r, _EXP_TAIL), r), shifted


def _power_of_two(shifted: Value) -> Value:
    return (shifted.bits("i32") << 23).bits("float")


def exp(x: Value) -> Value:
    rest, shifted = _reduced(x.max(-104).min(89))
    if x.lanes == 16:  # which only AVX-512 has, and it scales by any power of two
        options = x.like(0), x.f.constant(-1, "i16"), x.f.constant(4, "i32")
        scaling = [rest + 1, shifted - _ROUNDER, *options]
        return x.f.call("llvm.x86.avx512.mask.scalef.ps.512", scaling, "float", 16)
    # Two factors reach both the subnormal numbers and infinity.
    is_large = x > 0
    scale = _power_of_two(shifted + is_large.select(x.like(-32), 32))
    return rest.times_plus(scale, scale) * is_large.select(x.like(2.0**32), 2.0**-32)


def exp_below_zero(x: Value) -> Value:
    """For softmax, where what would be subnormal may as well be 0."""
    rest, shifted = _reduced(x.max(-88))
    scale = _power_of_two(shifted)
    return rest.times_plus(scale, scale)


def _bounded_expm1(x: Value) -> Value:
    rest, shifted = _reduced(x)
    scale = _power_of_two(shifted)
    return rest.times_plus(scale, scale - 1)


def expm1(x: Value) -> Value:
    return (x > 20).select(exp(x), x.eq(0).select(x, _bounded_expm1(x.max(-30).min(20))))


def tanh(x: Value) -> Value:
    grown = _bounded_expm1((x.intrinsic("fabs") * 2).min(20))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    rest, shifted = _reduced((-x).max(-87).min(88.7))  # the upper limit makes the scale infinite
    return 1 / (rest + 1).times_plus(_power_of_two(shifted), 1)


def erf(x: Value) -> Value:
    return tanh(x * polynomial(x * x, ERF_COEFFICIENTS))


def gelu(x: Value, approximate: str) -> Value:
    """(1 + tanh(u)) / 2 is sigmoid(2u)."""
    exact = [c * 0.5 ** (power + 0.5) for power, c in enumerate(ERF_COEFFICIENTS)]
    doubled = [2 * c for c in (exact if approximate == "none" else GELU_TANH_COEFFICIENTS)]
    return x * sigmoid(x * polynomial(x * x, doubled))


def _exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """The mantissa lies between sqrt(1/2) and sqrt(2)."""
    tiny = x < 2.0**-126
    bits = tiny.select(x * 2.0**23, x).bits("i32")
    exponent = (bits - 0x3F3504F3) >> 23
    mantissa = (bits - (exponent << 23)).bits("float")
    return exponent.cast("sitofp", "float") - tiny.select(x.like(23), 0), mantissa


def log(x: Value) -> Value:
    n, mantissa = _exponent_and_mantissa(x)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * polynomial(s * s, [2 / odd for odd in (1, 3, 5, 7, 9)])
    y = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, series))
    unusual = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(y, unusual)


def log1p(x: Value) -> Value:
    """Corrects for the rounding of 1 + x."""
    u = x + 1
    return (u.eq(1) | u.eq(math.inf)).select(x, log(u) * (x / (u - 1)))


def power(x: Value, y: Value) -> Value:
    """In float64, so that a power that float32 holds is exact. Odd cases go to the C library."""
    n, mantissa = (part.cast("fpext", "double") for part in _exponent_and_mantissa(x))
    s = (mantissa - 1) / (mantissa + 1)
    log2 = s.times_plus(polynomial(s * s, [2 / odd / math.log(2) for odd in range(1, 17, 2)]), n)
    t = (log2 * y.cast("fpext", "double")).max(-200).min(200)
    shifted = t + 1.5 * 2**52
    rest = (t - (shifted - 1.5 * 2**52)) * math.log(2)
    scale = ((shifted.bits("i64") + 1023) << 52).bits("double")
    usual = polynomial(rest, [1 / math.factorial(degree) for degree in range(11)]) * scale
    vanishes = x.bits("i32").eq(0) & (y > 0)
    result = Variable(vanishes.select(0, usual.cast("fptrunc", "float")))
    is_usual = (x > 0) & (x < math.inf) & (y.intrinsic("fabs") < math.inf)
    with x.f.when((~(is_usual | vanishes)).any()):
        result.set(is_usual.select(result.get(), x.by_lanes("powf", y)))
    return result.get()


def _sine(x: Value, name: str) -> Value:
    """Reduces by whole half turns in float64; arguments too large for that go to the C library."""
    wide, quarter = x.cast("fpext", "double"), 0.5 * (name == "cos")
    shifted = wide.times_plus(1 / math.pi, quarter) + 1.5 * 2**52
    turns = shifted - 1.5 * 2**52 - quarter
    r = turns.times_plus(-math.pi, wide).cast("fptrunc", "float")
    series = [(-1) ** (n + 1) / math.factorial(2 * n + 3) for n in range(6)]
    y = r * (r * r).times_plus(polynomial(r * r, series), 1)
    result = Variable(
        (y.bits("i32") ^ shifted.bits("i64").cast("trunc", "i32") << 31).bits("float")
    )
    with x.f.when((x.intrinsic("fabs") > 1e7).any()):
        result.set(x.intrinsic(name))
    return result.get()


def sin(x: Value) -> Value:
    return _sine(x, "sin")


def cos(x: Value) -> Value:
    return _sine(x, "cos")
