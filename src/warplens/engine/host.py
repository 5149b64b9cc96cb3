"""The processor that kernels are compiled for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from warplens.errors import UsageError

_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")


@dataclass(frozen=True)
class Cpu:
    name: str
    features: str
    has_avx2: bool


@cache
def host_cpu() -> Cpu:
    """This machine's processor, or the instruction-set level that WARPLENS_CPU names."""
    if level := os.environ.get("WARPLENS_CPU"):
        if level not in _LEVELS:
            raise UsageError(f"WARPLENS_CPU must be one of {', '.join(_LEVELS)}, not {level!r}.")
        return Cpu(level, "", _LEVELS.index(level) >= 2)
    features = llvm.get_host_cpu_features()
    needed = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
    return Cpu(llvm.get_host_cpu_name(), features.flatten(), all(map(features.get, needed)))
