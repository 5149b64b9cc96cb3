"""The runtime's copies and fills."""

from __future__ import annotations

from typing import Any

from warplens.cuda.api.memory import find_symbol
from warplens.cuda.api.table import Int, Pitched, Triple, entry
from warplens.cuda.call import Call
from warplens.cuda.commands import Box, Command, CopyCommand
from warplens.cuda.status import require
from warplens.cuda.submission import submit
from warplens.cuda.textures import Array
from warplens.cuda.transfers import (
    DEFAULT_KIND,
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    copy_command,
    fill_command,
    submit_copy,
)


def issue(call: Call, command: Command, stream: int) -> None:
    """Calls that are not named Async have no stream parameter, and their copies wait."""
    if "Async" in call.request.name:
        submit(call, call.stream(stream), command)
    elif isinstance(command, CopyCommand):
        submit_copy(call, call.stream(), command, wait=True)
    elif command:
        submit(call, call.stream(), command)
        # The program can see pinned and managed memory, and expects to find it filled.
        allocation = call.device.memory.find(getattr(command, "target").address)  # noqa: B009
        if allocation is None or allocation.kind != "device":
            call.synchronise(call.stream())


def linear_copy(call: Call, target: int, source: int, size: int, kind: int) -> Command:
    return copy_command(call.device, Box(target), Box(source), (size, 1, 1), kind)


@entry("cudaMemcpy cudaMemcpyAsync")
def copy(call: Call, target: int, source: int, size: int, kind: Int, stream: int) -> None:
    issue(call, linear_copy(call, target, source, size, kind), stream)


@entry("cudaMemcpyPeer cudaMemcpyPeerAsync")
def copy_between_devices(
    call: Call, target: int, to: Int, source: int, start: Int, size: int, stream: int
) -> None:
    call.device.check_ordinal(to)
    call.device.check_ordinal(start)
    issue(call, linear_copy(call, target, source, size, DEVICE_TO_DEVICE), stream)


def _symbol_range(call: Call, symbol: int, offset: int, size: int) -> int:
    variable = find_symbol(call, symbol)
    require(offset + size <= variable.size)
    return variable.address + offset


@entry("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def copy_to_symbol(
    call: Call, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    require(kind in (HOST_TO_DEVICE, DEVICE_TO_DEVICE, DEFAULT_KIND), "InvalidMemcpyDirection")
    issue(
        call,
        linear_copy(call, _symbol_range(call, symbol, offset, size), source, size, kind),
        stream,
    )


@entry("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_from_symbol(
    call: Call, target: int, symbol: int, size: int, offset: int, kind: Int, stream: int
) -> None:
    require(kind in (DEVICE_TO_HOST, DEVICE_TO_DEVICE, DEFAULT_KIND), "InvalidMemcpyDirection")
    issue(
        call,
        linear_copy(call, target, _symbol_range(call, symbol, offset, size), size, kind),
        stream,
    )


@entry("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rectangle(
    call: Call,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: Int,
    stream: int,
) -> None:
    require(width <= min(target_pitch, source_pitch), "InvalidPitchValue")
    boxes = Box(target, target_pitch), Box(source, source_pitch)
    issue(call, copy_command(call.device, *boxes, (width, height, 1), kind), stream)


def volume_copy(call: Call, pointer: int) -> Command:
    """The copy that a cudaMemcpy3DParms describes. With an array, widths are in its elements."""
    fields: dict[str, Any] = call.get_struct(pointer, "cudaMemcpy3DParms")
    boxes, element = [], 1
    for side in ("dst", "src"):
        x, y, z = (fields[f"{side}Pos.{axis}"] for axis in "xyz")
        require(bool(fields[f"{side}Array"]) != bool(fields[f"{side}Ptr.ptr"]))
        if fields[f"{side}Array"]:
            array = call.device.lookup(fields[f"{side}Array"], Array)
            element = array.format.size
            boxes.append(array.box.moved(x * element, y, z))
        else:
            pitch, rows = fields[f"{side}Ptr.pitch"], fields[f"{side}Ptr.ysize"]
            boxes.append(Box(fields[f"{side}Ptr.ptr"], pitch, pitch * rows).moved(x, y, z))
    extent = fields["extent.width"] * element, fields["extent.height"], fields["extent.depth"]
    return copy_command(call.device, boxes[0], boxes[1], extent, fields["kind"])


@entry("cudaMemcpy3D cudaMemcpy3DAsync")
def copy_volume(call: Call, parameters: int, stream: int) -> None:
    issue(call, volume_copy(call, parameters), stream)


@entry("cudaMemset cudaMemsetAsync")
def fill(call: Call, target: int, value: Int, size: int, stream: int) -> None:
    issue(call, fill_command(call.device, Box(target), (size, 1, 1), bytes([value & 255])), stream)


@entry("cudaMemset2D cudaMemset2DAsync")
def fill_rectangle(
    call: Call, target: int, pitch: int, value: Int, width: int, height: int, stream: int
) -> None:
    box, pattern = Box(target, pitch), bytes([value & 255])
    issue(call, fill_command(call.device, box, (width, height, 1), pattern), stream)


@entry("cudaMemset3D cudaMemset3DAsync")
def fill_volume(call: Call, target: Pitched, value: Int, extent: Triple, stream: int) -> None:
    address, pitch, _, rows = target
    box = Box(address, pitch, pitch * rows)
    issue(call, fill_command(call.device, box, extent, bytes([value & 255])), stream)
