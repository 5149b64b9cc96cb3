"""The state of one program's CUDA device, which the runtime and the driver share."""

from __future__ import annotations

import ctypes
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from warplens.cuda.commands import HostCommand
from warplens.cuda.graphs import Capture, Node
from warplens.cuda.modules import Function, Module
from warplens.cuda.recorder import Recorder
from warplens.cuda.session import Board, Settings, Status
from warplens.cuda.status import CudaError, require
from warplens.cuda.streams import Scheduler, Stream, Task
from warplens.engine.launch import Executor
from warplens.engine.memory import Allocation, DeviceMemory, OutOfMemoryError
from warplens.engine.services import Heap
from warplens.profile.log import MEMORY_KINDS

T = TypeVar("T")

# Handles look like pointers, but nothing is ever mapped there.
_FIRST_HANDLE = 0x1800_0000_0000


@dataclass(eq=False)
class Event:
    """`recorded` is the task of its latest record, which sets `time_ns` when it runs."""

    timed: bool
    recorded: Task | None = None
    time_ns: list[int] = field(default_factory=list)
    captured: tuple[Capture, list[Node]] | None = None


@dataclass(frozen=True)
class Context:
    ordinal: int


@dataclass(frozen=True)
class Registration:
    """Host memory whose pages are also mapped at `alias`, where kernels can reach them."""

    address: int
    size: int
    alias: int


class Device:
    """With `--devices N` all N share this state, as GPUs with peer access share addresses."""

    def __init__(
        self, settings: Settings, board: Board, slot: int, recorder: Recorder, client_pid: int
    ) -> None:
        self.client_pid = client_pid
        self.settings = settings
        self.gpu = settings.gpu
        self.board = board
        self.slot = slot
        self.status = board.status(slot)
        self.progress_address = ctypes.addressof(self.status) + Status.blocks_taken.offset
        self.recorder = recorder
        self.memory = DeviceMemory(settings.device_memory)
        self.heap = Heap(self.memory)
        self.scheduler = Scheduler()
        # Held while code is loaded or compiled.
        self.loading = threading.RLock()
        self.stream_numbers = itertools.count(1)
        self.launch_numbers = itertools.count()
        self.legacy_streams = [Stream(0, ordinal) for ordinal in range(settings.devices)]
        self.unfinished_launches: set[int] = set()
        self.captures: dict[Stream, Capture] = {}
        self.executors: list[Executor] = []
        self.fatbins: dict[int, Module] = {}
        self.stubs: dict[int, Function] = {}
        self.symbols: dict[int, tuple[Module, str]] = {}
        self.owned: dict[int, int] = {}
        self.registrations: dict[int, Registration] = {}
        self.shared_pages: dict[int, Allocation] = {}
        self.limits: dict[int, int] = {}
        self.flags = 0
        self.found_entries = False
        self.ranges: dict[int, str] = {}
        self.peers: set[tuple[int, int]] = set()
        self.profiling = not settings.filters.wait_for_start
        self.callbacks: queue.SimpleQueue[tuple[HostCommand, threading.Event]] | None = None
        self.output: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        # A kernel's fault becomes `sticky` when the program next waits, so that it is always the
        # same call that first reports it.
        self.fault: str | None = None
        self.sticky: str | None = None
        self._handles: dict[int, object] = {}
        self._handle_numbers = itertools.count(_FIRST_HANDLE, 16)
        self._strings: dict[str, int] = {}
        self._singletons: dict[object, int] = {}

    def publish_write_failure(self) -> None:
        """A log that cannot be written cannot say so, so the supervisor is told on the board."""
        if failure := self.recorder.writer.failure:
            self.status.write_error = failure.errno or os.EX_IOERR

    def new_handle(self, item: object) -> int:
        handle = next(self._handle_numbers)
        self._handles[handle] = item
        return handle

    def singleton(self, key: object, make: Callable[[], object]) -> int:
        """The handle of something that exists once for each key."""
        with self.loading:
            if key not in self._singletons:
                self._singletons[key] = self.new_handle(make())
            return self._singletons[key]

    def primary_context(self, ordinal: int) -> int:
        return self.singleton(("context", ordinal), lambda: Context(ordinal))

    def find(self, handle: int, kind: type[T]) -> T | None:
        item = self._handles.get(handle)
        return item if isinstance(item, kind) else None

    def lookup(self, handle: int, kind: type[T], error: str = "InvalidResourceHandle") -> T:
        item = self.find(handle, kind)
        if item is None:
            raise CudaError(error)
        return item

    def release(self, handle: int, kind: type[T]) -> T:
        item = self.lookup(handle, kind)
        del self._handles[handle]
        return item

    def check_ordinal(self, ordinal: int) -> int:
        require(0 <= ordinal < self.settings.devices, "InvalidDevice")
        return ordinal

    def static_string(self, text: str) -> int:
        """The address of a C string that the program may keep."""
        if text not in self._strings:
            data = text.encode()
            self._strings[text] = address = self.memory.allocate(len(data) + 1, "internal").address
            ctypes.memmove(address, data, len(data))
        return self._strings[text]

    def allocate(self, size: int, kind: str, ordinal: int) -> int:
        """Memory that the program asks for, and that the profile records."""
        if size == 0:
            return 0
        try:
            allocation = self.memory.allocate(size, kind)
        except OutOfMemoryError:
            raise CudaError("MemoryAllocation") from None
        self.owned[allocation.address] = ordinal
        self.recorder.allocation(allocation, freed=False)
        return allocation.address

    def disown(self, address: int, kinds: Iterable[str]) -> Allocation:
        """The first half of freeing: after it the program no longer has the allocation."""
        allocation = self.memory.find(address)
        if (
            allocation is None
            or allocation.kind not in kinds
            or self.owned.pop(address, None) is None
        ):
            raise CudaError("InvalidValue")
        self.recorder.allocation(allocation, freed=True)
        return allocation

    def reset(self, ordinal: int) -> None:
        for address in [a for a, owner in self.owned.items() if owner == ordinal]:
            self.memory.free(self.disown(address, MEMORY_KINDS))
        for module in self.fatbins.values() if self.settings.devices == 1 else ():
            module.unload(keep_managed=True)
        self.fault = self.sticky = None
