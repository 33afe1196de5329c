"""Each processor's instructions for sums of products of bytes, and for tables of them."""

from __future__ import annotations

from onnx_lower.native.llvm.assembly import Value
from onnx_lower.native.llvm.kernel import KernelCode
from onnx_lower.native.llvm.target import Target


def has_byte_dot(target: Target) -> bool:
    if target.is_arm:
        return target.has("dotprod")
    return target.has("avx512vnni" if target.vector_bytes == 64 else "avxvnni")


def unsigned_offset(target: Target) -> int:
    """What `dot_bytes` takes off each unsigned byte. Arm's instruction has only signed ones."""
    return 128 if target.is_arm and has_byte_dot(target) else 0


def dot_bytes(total: Value, unsigned: Value, signed: Value) -> Value:
    """Adds to each lane of 32 bits the products of the four bytes in that lane of the others."""
    f, lanes = total.f, total.lanes
    assert isinstance(f, KernelCode)
    if has_byte_dot(f.target):
        a, b = unsigned.bits("i8", 4 * lanes), signed.bits("i8", 4 * lanes)
        if f.target.is_arm:
            return f.call("llvm.aarch64.neon.sdot.v4i32.v16i8", [total, a ^ -128, b], "i32", lanes)
        return f.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [total, a, b], "i32", lanes)
    a, b = unsigned.bits("i16", 2 * lanes), signed.bits("i16", 2 * lanes)
    for left, right in (a & 255, (b << 8) >> 8), (a.binary("lshr", 8), b >> 8):
        products = left.cast("sext", "i32") * right.cast("sext", "i32")
        total += products.shuffle(range(0, 2 * lanes, 2)) + products.shuffle(range(1, 2 * lanes, 2))
    return total


def looked_up(f: KernelCode, table: Value, codes: Value) -> Value:
    """The table has an entry for each byte, taken as unsigned."""
    lanes = codes.lanes
    if not lanes or not f.target.has("avx512vbmi"):
        return table.at(codes.cast("zext", "i64"), "i8").load("i8", lanes)
    picks = codes.shuffle([*range(lanes), *[-1] * (64 - lanes)])
    a, b, c, d = (table.at(at, "i8").load("i8", 64) for at in range(0, 256, 64))
    low, high = (
        f.call("llvm.x86.avx512.vpermi2var.qi.512", [first, picks, second], "i8", 64)
        for first, second in ((a, b), (c, d))
    )
    return (picks < 0).select(high, low).shuffle(range(lanes))
