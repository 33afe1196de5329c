"""The processor that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from onnx_lower.dialects.errors import Error


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    tuning: str = ""  # a processor's name, where the code is for a library

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_linux(self) -> bool:
        return "linux" in self.triple

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def lanes(self) -> int:
        """Of float32."""
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 32 if self.vector_bytes == 64 or not self.is_x86 else 16

    @property
    def converts_halves(self) -> bool:
        """Without this, LLVM would call helpers that only a C compiler brings."""
        return self.has("f16c") or self.is_arm


@cache
def host_target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def current_target() -> Target:
    """The host, unless ONNX_LOWER_TARGET asks for narrower vectors."""
    host, wanted = host_target(), os.environ.get("ONNX_LOWER_TARGET") or "host"
    choices = {"host": host, "plain": Target(host.triple, "generic", "")}
    if host.has("avx2") and host.has("fma") and host.has("f16c"):
        choices["avx2"] = Target(host.triple, "x86-64", "+avx2,+fma,+f16c,+prfchw")
    if wanted not in choices:
        raise Error(f"ONNX_LOWER_TARGET must be one of {', '.join(choices)} on this processor")
    return choices[wanted]
