"""Kernel names, as people write them."""

from __future__ import annotations

import ctypes
from functools import cache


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


def _without_last_group(name: str, opening: str, closing: str) -> str:
    depth = 0
    for position in reversed(range(len(name) if name.endswith(closing) else 0)):
        depth += (name[position] == closing) - (name[position] == opening)
        if depth == 0:
            return name[:position]
    return name


@cache
def short_name(symbol: str) -> str:
    """The name without its return type and parameters."""
    return _without_last_group(demangle(symbol), "(", ")").removeprefix("void ")


def name_forms(symbol: str) -> set[str]:
    """Every name by which a pattern may choose the kernel."""
    plain = _without_last_group(short_name(symbol), "<", ">")
    return {symbol, demangle(symbol), short_name(symbol), plain, plain.rpartition("::")[2]}
