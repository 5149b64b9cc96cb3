"""`warplens demo`."""

from __future__ import annotations

import sys
from pathlib import Path

from warplens.cli.run import Force, Output, run


def demo(output: Output = None, force: Force = False) -> None:
    """Compile and profile an example: three ways to transpose a matrix."""
    source = Path(__file__).parent / "demo.cu"
    print(f"warplens: compiling and profiling {source}", file=sys.stderr)
    run([str(source)], output=output, force=force)
