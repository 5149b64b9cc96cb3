"""Kernel launches: checking them as CUDA does, choosing which to measure, running and recording."""

from __future__ import annotations

import os
import threading
from functools import partial
from math import prod

from warplens.cuda import properties
from warplens.cuda.call import Call
from warplens.cuda.commands import KernelCommand
from warplens.cuda.device import Device
from warplens.cuda.faults import explain
from warplens.cuda.modules import Function, unrunnable
from warplens.cuda.names import demangle, short_name
from warplens.cuda.session import compile_pattern
from warplens.cuda.status import require
from warplens.cuda.streams import Stream, Task
from warplens.engine.abi import FaultKind
from warplens.engine.launch import Dim3, Executor, Launch, Outcome
from warplens.engine.program import LoadedKernel
from warplens.profile.log import STATUSES, LaunchRecord, Problem
from warplens.ptx.syntax import PtxError, lay_out

_BRIEF_NS = 200_000


def load_kernel(call: Call, function: Function, ordinal: int) -> LoadedKernel:
    with call.device.loading:
        return function.kernel(ordinal, call.client)


def gather_parameters(call: Call, function: Function, pointers: int, position: int | None) -> bytes:
    """The parameter block, from an array of pointers to the arguments."""
    with call.device.loading:
        parameters = function.declaration(call.client).parameters
    if not parameters:
        return b""
    require(pointers)
    sizes = [parameter.size for parameter in parameters]
    packed = call.request.payload
    if position is None or len(packed) != sum(sizes):
        packed = call.client.gather(pointers, sizes, position)
    offsets, end = lay_out(parameters)
    if end == len(packed):
        return packed
    block, taken = bytearray(end), 0
    for offset, size in zip(offsets.values(), sizes, strict=True):
        block[offset : offset + size] = packed[taken : taken + size]
        taken += size
    return bytes(block)


def thread_limit(kernel: LoadedKernel) -> int:
    directives = kernel.kernel.entry.directives
    bound = directives.get("maxntid") or directives.get("reqntid")
    return min(prod(bound), properties.MAX_THREADS) if bound else properties.MAX_THREADS


def dynamic_shared_limit(function: Function, kernel: LoadedKernel) -> int:
    if function.dynamic_shared_limit is not None:
        return function.dynamic_shared_limit
    return properties.DEFAULT_SHARED - kernel.layout.static_shared_bytes


def _within(extent: Dim3, limits: Dim3) -> bool:
    return all(0 < size <= limit for size, limit in zip(extent, limits, strict=True))


def check_launch(call: Call, command: KernelCommand, kernel: LoadedKernel) -> None:
    gpu, threads = call.device.gpu, prod(command.block)
    invalid = "InvalidConfiguration" if call.request.version else "InvalidValue"
    require(_within(command.grid, properties.MAX_GRID), invalid)
    require(_within(command.block, properties.MAX_BLOCK), invalid)
    require(threads <= properties.MAX_THREADS, invalid)
    require(threads <= thread_limit(kernel))
    exact = kernel.kernel.entry.directives.get("reqntid")
    require(not exact or (*exact, 1, 1)[:3] == command.block)
    require(command.dynamic_shared <= dynamic_shared_limit(command.function, kernel))
    if command.cooperative:
        shared = kernel.layout.static_shared_bytes + command.dynamic_shared
        room = gpu.resident_blocks(threads, shared) * gpu.multiprocessors
        require(prod(command.grid) <= room, "CooperativeLaunchTooLarge")


def _select(call: Call, function: Function) -> tuple[bool, bool]:
    """Whether to measure this launch, and whether the run ends after it."""
    device = call.device
    filters = device.settings.filters
    if function.selected is None:
        function.selected = filters.matches(function.symbol)
    if not function.selected or not device.profiling:
        return False, False
    if filters.range and not any(map(compile_pattern(filters.range).search, call.thread.ranges)):
        return False, False
    if not filters.counts_launches:
        return True, False
    with device.loading:
        place = device.board.count_matching_launch() - filters.launch_skip
    limits = [limit for limit in (filters.launch_count, filters.stop_after) if limit is not None]
    measured = place >= 0 and all(place < limit for limit in limits)
    return measured, measured and place + 1 == filters.stop_after


def submit_kernel(call: Call, stream: Stream, command: KernelCommand) -> None:
    device, function = call.device, command.function
    kernel = load_kernel(call, function, stream.device)
    check_launch(call, command, kernel)
    measured, last = _select(call, function)
    number = next(device.launch_numbers)
    launch = Launch(
        kernel,
        command.grid,
        command.block,
        command.parameters,
        command.dynamic_shared,
        device.settings.level if measured else None,
        number + 1,
        command.cooperative,
        device.gpu.multiprocessors,
        device.settings.check_memory,
    )
    if not launch.is_compiled:
        _compile(device, launch)
    record = LaunchRecord(
        number,
        stream.number,
        0,
        0,
        device.recorder.kernel_number(kernel),
        device.recorder.range_number("/".join(call.thread.ranges)),
        *command.grid,
        *command.block,
        command.dynamic_shared,
        0,
        stream.device,
        STATUSES.index("measured" if measured else "skipped"),
    )
    threads, duration = function.recent
    brief = launch.threads <= threads and duration < _BRIEF_NS and not kernel.needs.polls
    task = Task(partial(_run, device, function, launch, record), kernel.needs.polls, brief)
    device.unfinished_launches.add(number)
    device.scheduler.submit(stream, task)
    if last:
        call.synchronise()
        call.client.flush_streams()
        device.board.request_stop()
        threading.Event().wait()


def _compile(device: Device, launch: Launch) -> None:
    symbol = launch.kernel.kernel.entry.name
    with device.loading:
        running = device.status.kernel
        device.status.kernel, device.status.compiling = short_name(symbol).encode()[:255], True
        try:
            launch.compile()
        except PtxError as error:
            raise unrunnable(demangle(symbol), error, launch.kernel.kernel.module) from None
        finally:
            device.status.kernel, device.status.compiling = (
                running * bool(device.status.blocks),
                False,
            )


def _execute(device: Device, launch: Launch, threads: int) -> Outcome:
    try:
        executor = device.executors.pop()
    except IndexError:
        executor = Executor(device.heap, device.progress_address)
    outcome = executor.run(launch, threads)
    device.executors.append(executor)
    return outcome


def _run(device: Device, function: Function, launch: Launch, record: LaunchRecord) -> None:
    if device.fault:
        device.unfinished_launches.discard(record.launch)
        return  # As on a GPU, nothing runs after a fault.
    status, writer = device.status, device.recorder.writer
    status.kernel, status.blocks = short_name(function.symbol).encode()[:255], prod(launch.grid)
    threads = device.board.begin(device.slot, device.settings.cpu_threads)
    outcome = _execute(device, launch, threads)
    device.board.end(device.slot)
    duration = outcome.end_ns - outcome.start_ns
    function.recent = launch.threads, duration
    record = record._replace(start_ns=outcome.start_ns, duration_ns=duration, cpu_threads=threads)
    for descriptor, text in ((1, outcome.output), (2, outcome.errors)):
        if text:
            device.output.put((descriptor, text))
    if outcome.fault is None:
        writer.launch(record, outcome.counters.tobytes())
    else:
        writer.launch(record._replace(status=STATUSES.index("failed")), b"")
        if outcome.fault.kind is FaultKind.HOST_EXHAUSTED:
            kind, error = "unsupported", "LaunchOutOfResources"
            reason = (
                "There was not enough memory to run it. Raise `ulimit -v`, or lower --cpu-threads."
            )
        else:
            kind, (error, reason) = "fault", explain(launch, outcome, device.memory)
        writer.problem(Problem(kind, demangle(function.symbol), reason))
        device.fault = error
    device.unfinished_launches.discard(record.launch)
    status.launches += 1
    status.kernel, status.blocks = b"", 0
    if writer.failure:
        status.write_error = writer.failure.errno or os.EX_IOERR
