"""Putting commands and events in a stream, or in the graph that the stream is being captured to."""

from __future__ import annotations

import queue
import threading
import time
from functools import partial

from warplens.cuda.call import Call
from warplens.cuda.commands import Command, CopyCommand, FillCommand, HostCommand, KernelCommand
from warplens.cuda.device import Device, Event
from warplens.cuda.graphs import Graph
from warplens.cuda.launches import check_launch, load_kernel, submit_kernel
from warplens.cuda.status import require
from warplens.cuda.streams import Stream, Task
from warplens.cuda.transfers import submit_copy, submit_fill


def submit(call: Call, stream: Stream, command: Command | Graph) -> None:
    if capture := call.device.captures.get(stream):
        require(not capture.invalid, "StreamCaptureInvalidated")
        if isinstance(command, KernelCommand):
            check_launch(call, command, load_kernel(call, command.function, stream.device))
        if command is not None:
            capture.frontiers[stream] = [capture.graph.add(command, capture.frontiers[stream])]
    elif isinstance(command, KernelCommand):
        submit_kernel(call, stream, command)
    elif isinstance(command, CopyCommand):
        submit_copy(call, stream, command)
    elif isinstance(command, FillCommand):
        submit_fill(call, stream, command)
    elif isinstance(command, HostCommand):
        _submit_host_function(call, stream, command)
    elif isinstance(command, Graph):
        for node in command.in_order():
            submit(call, stream, node.command)


def _submit_host_function(call: Call, stream: Stream, command: HostCommand) -> None:
    device = call.device
    with device.loading:
        if device.callbacks is None:
            device.callbacks = queue.SimpleQueue()
            call.client.start_callback_thread()
            call.client.read(command.function, 1)  # It must be running before anyone waits for it.
    device.scheduler.submit(stream, Task(partial(_call_back, device, command), may_wait=True))


def _call_back(device: Device, command: HostCommand) -> None:
    assert device.callbacks is not None
    if not device.fault:
        device.callbacks.put((command, returned := threading.Event()))
        returned.wait()


def record_event(call: Call, event: Event, stream: Stream) -> None:
    capture = call.device.captures.get(stream)
    event.captured = (capture, capture.frontiers[stream]) if capture else None
    if capture is None:
        event.time_ns = stamp = []
        task = Task(lambda: stamp.append(time.monotonic_ns()), brief=True)
        event.recorded = call.device.scheduler.submit(stream, task)


def wait_for_event(call: Call, stream: Stream, event: Event) -> None:
    device = call.device
    if event.captured and event.captured[0].origin in device.captures:
        capture, nodes = event.captured
        require(device.captures.setdefault(stream, capture) is capture, "StreamCaptureMerge")
        capture.frontiers[stream] = [*capture.frontiers.get(stream, ()), *nodes]
    elif stream not in device.captures:
        device.scheduler.submit(stream, Task(None, brief=True), [event.recorded])
