"""CUDA arrays, and the descriptors by which kernels read textures and surfaces."""

from __future__ import annotations

from dataclasses import dataclass

from warplens.cuda.commands import Box
from warplens.engine.launch import Dim3

SIGNED, UNSIGNED, FLOAT = range(3)


@dataclass(frozen=True)
class ChannelFormat:
    """A cudaChannelFormatDesc: each channel's bits, and their kind."""

    bits: tuple[int, int, int, int]
    kind: int

    @property
    def size(self) -> int:
        return sum(self.bits) // 8


@dataclass(frozen=True)
class Array:
    """Stored row by row, with no padding. A 0 in `extent` is a dimension that it lacks."""

    address: int
    format: ChannelFormat
    extent: Dim3
    flags: int

    @property
    def box(self) -> Box:
        row = self.extent[0] * self.format.size
        return Box(self.address, row, row * max(1, self.extent[1]))
