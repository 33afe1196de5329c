"""The processors that a library can be for, and the code that tells whether it runs on one."""

from __future__ import annotations

from itertools import chain

import llvmlite.binding as llvm

from onnx_lower.dialects.errors import Error, quoted
from onnx_lower.native.llvm.assembly import Value, Variable, byte_array
from onnx_lower.native.llvm.kernel import FunctionCode
from onnx_lower.native.llvm.target import Target, current_target

# Where CPUID reports each feature that a kernel may use: its leaf, its register and its bit.
_EBX, _ECX, _EAX = range(3)
_X86_FEATURES = {
    **{
        name: (1, _ECX, bit)
        for name, bit in {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}.items()
    },
    **{name: (1, _ECX, bit) for name, bit in {"fma": 12, "avx": 28, "f16c": 29}.items()},
    **{name: (7, _EBX, bit) for name, bit in {"bmi": 3, "avx2": 5, "bmi2": 8}.items()},
    **{
        f"avx512{name}": (7, _EBX, bit)
        for name, bit in {"f": 16, "dq": 17, "cd": 28, "bw": 30, "vl": 31}.items()
    },
    "avx512vnni": (7, _ECX, 11),
    "avx512vbmi": (7, _ECX, 1),
    "avxvnni": (7 | 1 << 32, _EAX, 4),
}
_V2, _V3, _V4, _VNNI, _VBMI = ([*_X86_FEATURES][:count] for count in (5, 11, 16, 17, 18))
_RV64GC = ["m", "a", "f", "d", "c"]
_RV64GCV = [*_RV64GC, "v", "unaligned-scalar-mem", "unaligned-vector-mem"]
_FIRST_ARMS = ["generic", "cortex-a53", "cortex-a72"]
_LATER_ARMS = ["cortex-a55", "cortex-a76", *(f"neoverse-{n}" for n in ("n1", "n2", "v1", "v2"))]
_CAPABILITY_BITS = {"dotprod": 20, "v": ord("v") - ord("a")}  # in Linux's AT_HWCAP

# Each family's first is its default. A name that LLVM has for a chip also tunes the code.
PROCESSORS: dict[str, dict[str, list[str]]] = {
    "x86_64": {
        "x86-64-v3": _V3,
        "x86-64": [],
        "x86-64-v2": _V2,
        "x86-64-v4": _V4,
        **dict.fromkeys(["haswell", "skylake", "znver1", "znver2", "znver3"], _V3),
        "alderlake": [*_V3, "avxvnni"],
        "skylake-avx512": _V4,
        "cascadelake": _VNNI,
        **dict.fromkeys(["icelake-server", "sapphirerapids", "znver4", "znver5"], _VBMI),
    },
    "aarch64": {name: ["neon"] for name in _FIRST_ARMS}
    | {name: ["neon", "dotprod"] for name in _LATER_ARMS},
    "riscv64": {"rv64gc": _RV64GC, "rv64gcv": _RV64GCV},
}
_BASELINES = {"x86_64": "x86-64", "aarch64": "generic", "riscv64": "generic-rv64"}


def family_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def _flags(features: list[str]) -> str:
    return ",".join(f"+{name}" for name in features)


def library_target(triple: str | None, cpu: str | None) -> Target:
    host = current_target()
    family, _, system = (triple or host.triple).lower().partition("-")
    family = family_of(family)
    if family not in PROCESSORS or (system and "linux" not in system):
        names = ", ".join(f"{name}-linux-gnu" for name in PROCESSORS)
        raise Error(f"the target must be one of {names}, not {quoted(triple or host.triple)}")
    known, is_host = PROCESSORS[family], family == family_of(host.triple)
    if is_host and (cpu in ("host", "native") or not (cpu or triple)):
        features = [name for name in dict.fromkeys(chain(*known.values())) if host.has(name)]
        features, name = (
            features if host.is_x86 or host.is_arm else next(iter(known.values())),
            host.cpu,
        )
    elif (name := cpu or next(iter(known))) in known:
        features = known[name]
    else:
        raise Error(f"for {family}, the cpu must be one of {', '.join(known)}, not {quoted(name)}")
    if "avx2" in features:  # a processor that lacks this prefetch ignores it
        features = [*features, "prfchw"]
    tuning = "generic" if name.startswith(("x86-64", "rv64")) else name
    return Target(f"{family}-unknown-linux-gnu", _BASELINES[family], _flags(features), tuning)


def baseline_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    is_riscv = family_of(target.triple) == "riscv64"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=_flags(_RV64GC) * is_riscv,
        opt=2,
        reloc="pic",
        codemodel="small",
        abiname="lp64d" * is_riscv,
    )


def _machine_code(f: FunctionCode, name: str, signature: str, code: str) -> Value:
    """LLVM can assemble only for the host, so these few instructions are given as bytes."""
    result, _, parameters = signature.partition(" ")
    prologue = byte_array(bytes.fromhex(code))
    head = f"define internal {result} @{name}{parameters} naked noinline"
    f.declarations.add(f"{head} prologue {prologue} {{ unreachable }}")
    return Value(f, "ptr", 0, f"@{name}")


def _x86_fits(f: FunctionCode) -> Value:
    # push rbx; eax and ecx = the halves of rdi; cpuid; store ebx, ecx and eax at rsi; pop rbx; ret
    cpuid = _machine_code(
        f, "cpuid", "void (i64, ptr)", "53 89f8 4889f9 48c1e920 0fa2 891e 894e04 894608 5b c3"
    )
    xgetbv = _machine_code(f, "xgetbv", "i32 ()", "31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret
    leaves = {leaf: f.stack("i32", 3) for leaf in (0, 1, 7, 7 | 1 << 32)}
    for leaf, registers in leaves.items():
        f.call(cpuid, [leaf, registers])

    def reports(leaf: int, register: int, bit: int) -> Value:
        is_set = ((leaves[leaf].at(register, "i32").load("i32") >> bit) & 1).ne(0)
        return is_set & (leaves[0].at(_EAX, "i32").load("i32") >= leaf % 2**32)

    saved = Variable(f.constant(0, "i32"))  # the kinds of register that the system keeps
    with f.when(reports(1, _ECX, 27)):
        saved.set(f.call(xgetbv, [], "i32"))
    needed = 0xE6 if f.target.has("avx512f") else 0x06 if f.target.has("avx") else 0
    fits = (saved.get() & needed).eq(needed)
    for name, place in _X86_FEATURES.items():
        fits = fits & reports(*place) if f.target.has(name) else fits
    return fits


def processor_fits(f: FunctionCode) -> Value:
    if f.target.is_x86:
        return _x86_fits(f)
    needed = sum(1 << bit for name, bit in _CAPABILITY_BITS.items() if f.target.has(name))
    return (f.call("getauxval", [16], "i64") & needed).eq(needed) if needed else f.constant(1, "i1")
