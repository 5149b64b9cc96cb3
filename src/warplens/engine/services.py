"""The external functions that a kernel may call, served in Python for the length of one launch."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from warplens.engine import abi
from warplens.engine.abi import LANES, FaultKind
from warplens.engine.memory import DeviceMemory, OutOfMemoryError
from warplens.engine.printf import format_text

_MAX_STRING = 1 << 20


class _BadAddressError(Exception):
    pass


@dataclass
class Heap:
    """The memory behind device `malloc`."""

    memory: DeviceMemory
    limit: int = 8 << 20
    used: int = 0

    def allocate(self, size: int) -> int:
        if not 0 < size <= self.limit - self.used:
            return 0
        try:
            address = self.memory.allocate(size, "heap", 16).address
        except OutOfMemoryError:
            return 0
        self.used += size
        return address

    def free(self, address: int) -> None:
        allocation = self.memory.find(address)
        if allocation and allocation.kind == "heap" and allocation.address == address:
            self.used -= allocation.size
            self.memory.free(allocation)
        elif address:
            raise _BadAddressError


@dataclass(frozen=True)
class _Thread:
    warp: abi.Warp
    lane: int

    def argument(self, position: int) -> int:
        return int(self.warp.scratch[position][self.lane])

    def _peek(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        done = abi.library().wl_peek(ctypes.addressof(self.warp), self.lane, address, size, buffer)
        return buffer.raw[:done]

    def read(self, address: int, size: int) -> bytes:
        data = self._peek(address, size)
        if len(data) < size:
            raise _BadAddressError
        return data

    def string(self, address: int) -> bytes:
        text = b""
        while b"\0" not in text and len(text) < _MAX_STRING:
            text += self._peek(address + len(text), 128) or self.read(address + len(text), 1)
        return text.partition(b"\0")[0]


@dataclass
class Services:
    """`output` and `errors` hold text by block, so that it reads the same on any number of threads."""

    heap: Heap
    block: Sequence[int]
    output: list[tuple[int, bytes]] = field(default_factory=list)
    errors: list[tuple[int, bytes]] = field(default_factory=list)
    failure: Exception | None = None

    def serve(self, pointer: int, service: int, mask: int) -> tuple[FaultKind, int]:
        """Serves each lane in turn. Returns the fault, if any, and the first lane that had it."""
        warp = abi.Warp.from_address(pointer)
        name = abi.SERVICES[service]
        handler: Callable[[_Thread], int] = getattr(self, f"_{name.strip('_')}")
        lanes = [lane for lane in range(LANES) if mask >> lane & 1]
        for lane in lanes:
            try:
                warp.scratch[0][lane] = handler(_Thread(warp, lane))
            except _BadAddressError:
                return FaultKind.WILD_ADDRESS, lane
            except Exception as error:  # It cannot pass through C, so the launch raises it later.
                self.failure = error
                return FaultKind.SERVICE_FAILED, lane
        return FaultKind.ASSERTION if name == "__assertfail" else FaultKind.NONE, lanes[0]

    def _vprintf(self, thread: _Thread) -> int:
        if not thread.argument(0):
            return -1
        text, count = format_text(
            thread.string(thread.argument(0)),
            lambda offset, size: thread.read(thread.argument(1) + offset, size),
            thread.string,
        )
        self.output.append((thread.warp.block_index, text))
        return count

    def _assertfail(self, thread: _Thread) -> int:
        claim, file, function = (thread.string(thread.argument(i)) for i in (0, 1, 3))
        linear, (width, height, _) = thread.warp.id * LANES + thread.lane, self.block
        position = linear % width, linear // width % height, linear // width // height
        place = b"%s:%d: %s" % (file, thread.argument(2) & 0xFFFF_FFFF, function)
        culprit = b"block: [%d,%d,%d], thread: [%d,%d,%d]" % (*thread.warp.ctaid, *position)
        text = b"%s: %s Assertion `%s` failed.\n" % (place, culprit, claim)
        self.errors.append((thread.warp.block_index, text))
        return 0

    def _malloc(self, thread: _Thread) -> int:
        return self.heap.allocate(thread.argument(0))

    def _free(self, thread: _Thread) -> int:
        self.heap.free(thread.argument(0))
        return 0


def in_block_order(pieces: list[tuple[int, bytes]]) -> bytes:
    return b"".join(text for _, text in sorted(pieces, key=lambda piece: piece[0]))
