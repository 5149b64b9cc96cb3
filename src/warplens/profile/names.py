"""The parts of a demangled kernel name."""

from __future__ import annotations

import re


def _without_last_group(name: str, opening: str, closing: str) -> str:
    depth = 0
    for position in reversed(range(len(name) if name.endswith(closing) else 0)):
        depth += (name[position] == closing) - (name[position] == opening)
        if depth == 0:
            return name[:position]
    return name


def without_parameters(name: str) -> str:
    """Also without the return type, which a template's name has, and ABI tags, which Numba's has."""
    return re.sub(r"\[abi:\w+\]", "", _without_last_group(name, "(", ")").removeprefix("void "))


def without_template(name: str) -> str:
    return _without_last_group(name, "<", ">")
