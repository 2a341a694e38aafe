"""What generated code needs to know about a processor."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """A processor to generate code for. `features` is LLVM's list, such as "+avx2,+fma"."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    # Floors that every current core meets. Blocking for them costs little on larger caches.
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024

    @property
    def is_x86(self) -> bool:
        """Whether this is an x86-64 processor."""
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        """Whether LLVM's `feature`, such as "avx512f", is on."""
        return f"+{feature}," in self.features + ","

    @property
    def converts_float16(self) -> bool:
        """Whether one instruction converts between float16 and float32."""
        return self.has("f16c") or self.has("neon")

    def lanes(self, itemsize: int) -> int:
        """How many items fill one vector register."""
        return self.vector_bytes // itemsize


def _describe(triple: str, cpu: str, features: str) -> Target:
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return Target(triple, cpu, features, vector_bytes=64, registers=32)
    registers = 16 if triple.startswith("x86_64") else 32
    return Target(triple, cpu, features, 32 if "+avx" in enabled else 16, registers)


_SYSTEM = llvm.get_process_triple().partition("-")[2]
_AVX2_FEATURES = "+avx,+avx2,+fma,+f16c"
AVX2 = _describe(f"x86_64-{_SYSTEM}", "x86-64-v3", _AVX2_FEATURES)
AVX512 = _describe(f"x86_64-{_SYSTEM}", "x86-64-v4", f"{_AVX2_FEATURES},+avx512f")
AARCH64 = _describe(f"aarch64-{_SYSTEM}", "generic", "+neon")
NAMED_TARGETS = {"avx2": AVX2, "avx512": AVX512, "aarch64": AARCH64}


@functools.cache
def this_processor() -> Target:
    """The processor that runs this process."""
    features = llvm.get_host_cpu_features().flatten()
    return _describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def can_run(target: Target) -> bool:
    """Whether this processor runs code generated for `target`."""
    own = this_processor()
    needed = (feature[1:] for feature in target.features.split(",") if feature.startswith("+"))
    return target.is_x86 == own.is_x86 and all(map(own.has, needed))


@functools.cache
def host() -> Target:
    """The target for code that runs here: this processor, or a lesser one in TWINSTEP_TARGET."""
    name = os.environ.get("TWINSTEP_TARGET")
    if not name:
        return this_processor()
    usable = [key for key, target in NAMED_TARGETS.items() if can_run(target)]
    if name not in usable:
        raise ValueError(f"TWINSTEP_TARGET is {name!r}, but this processor runs only {usable}")
    return NAMED_TARGETS[name]
