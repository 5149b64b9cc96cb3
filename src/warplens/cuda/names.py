"""Kernel names, as people write them."""

from __future__ import annotations

import ctypes
from functools import cache

from warplens.profile.names import without_parameters, without_template


@cache
def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    demangler = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangler.restype = ctypes.c_void_p
    pointer = demangler(symbol.encode(), None, None, None)
    if not pointer:
        return symbol
    name = ctypes.string_at(pointer).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(pointer))
    return name


@cache
def short_name(symbol: str) -> str:
    """The name without its return type and parameters."""
    return without_parameters(demangle(symbol))


def name_forms(symbol: str) -> set[str]:
    """Every name by which a pattern may choose the kernel."""
    plain = without_template(short_name(symbol))
    return {symbol, demangle(symbol), short_name(symbol), plain, plain.rpartition("::")[2]}
