"""Stands in for nvcc under `warplens build`: `nvcc_wrapper.py NVCC ARGUMENT...`.

It runs as a plain script once for each compilation, so it imports nothing of warplens.
"""

from __future__ import annotations

import os
import re
import sys


def added_flags(arguments: list[str]) -> list[str]:
    """What makes a compilation keep line information and PTX, and survive `strip`."""
    text = " ".join(arguments)
    flags = [] if {"-G", "--device-debug"} & set(arguments) else ["-lineinfo"]
    if not re.search(r"(^| )--?cudart\b", text):
        flags += ["-cudart", "shared"]
    # By default, and with -arch alone, nvcc keeps the PTX. Only an explicit code list drops it.
    targets = re.findall(r"\bcompute_(\d+[af]?)", text) or ["80"]
    explicit = re.search(r"\bcode[= ]|(arch|architecture)[= ]native", text)
    has_ptx = re.search(r"(?:,|(?:^| )-|gpu-)code[= ]\S*compute_", text)
    single = re.search(r"(^| )--?(ptx|cubin|optix-ir)\b", text)
    if explicit and not has_ptx and not single:
        target = min(targets, key=lambda name: int(name.rstrip("af")))
        flags += ["-gencode", f"arch=compute_{target},code=compute_{target}"]
    return flags


def main(nvcc: str, arguments: list[str]) -> None:
    own = os.environ.get("WARPLENS_OWN_NVCC_FLAGS", os.environ.get("NVCC_APPEND_FLAGS", ""))
    os.environ["NVCC_APPEND_FLAGS"] = " ".join([own, *added_flags([*arguments, *own.split()])])
    os.execv(nvcc, [nvcc, *arguments])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
