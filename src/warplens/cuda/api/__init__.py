"""The CUDA runtime and driver, one function per entry. An entry with none fails by name."""

from warplens.cuda.api import (  # noqa: F401 - importing a family fills the table
    blas,
    copies,
    devices,
    driver,
    graphs,
    images,
    kernels,
    loading,
    memory,
    program,
    streams,
)
from warplens.cuda.api.table import ENTRIES, handle

__all__ = ["ENTRIES", "handle"]
