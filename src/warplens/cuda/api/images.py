"""CUDA arrays, texture objects and surface objects."""

from __future__ import annotations

import ctypes
from math import prod
from typing import Any

from warplens.cuda.api.copies import issue
from warplens.cuda.api.table import Int, Triple, Unsigned, entry
from warplens.cuda.call import Call
from warplens.cuda.commands import Box
from warplens.cuda.status import UnsupportedError, require
from warplens.cuda.textures import BORDER, FLOAT, Array, ChannelFormat, describe_image
from warplens.cuda.transfers import copy_command

_ARRAY, _LINEAR, _PITCHED = 0, 2, 3


@entry("cudaCreateChannelDesc", always=True)
def channel_description(call: Call, result: int, x: Int, y: Int, z: Int, w: Int, kind: Int) -> int:
    call.put(result, "5i", x, y, z, w, kind)
    return result  # A structure is returned through a hidden first argument.


def _format(call: Call, x: int, y: int, z: int, w: int, kind: int) -> ChannelFormat:
    if kind > FLOAT + 1:
        reason = "Packed and compressed texture formats are not supported. Use plain channels."
        raise UnsupportedError(call.request.name, reason)
    uniform = (y, z, w) in ((0, 0, 0), (x, 0, 0), (x, x, x))
    require(x in (8, 16, 32) and uniform and 0 <= kind <= FLOAT, "InvalidChannelDescriptor")
    return ChannelFormat((x, y, z, w), kind)


@entry("cudaMalloc3DArray")
def allocate_volume_array(
    call: Call, result: int, format_: int, extent: Triple, flags: Unsigned
) -> None:
    channels = _format(call, *call.get(format_, "5i"))
    require(result and extent[0])
    size = channels.size * prod(max(1, side) for side in extent)
    address = call.device.allocate(size, "array", call.thread.ordinal)
    call.put_handle(result, Array(address, channels, extent, flags))


@entry("cudaMallocArray")
def allocate_array(
    call: Call, result: int, format_: int, width: int, height: int, flags: Unsigned
) -> None:
    allocate_volume_array(call, result, format_, (width, height, 0), flags)


@entry("cudaFreeArray")
def free_array(call: Call, handle: int) -> None:
    if handle:
        call.synchronise()
        address = call.device.release(handle, Array).address
        call.device.memory.free(call.device.disown(address, ("array",)))


@entry("cudaGetChannelDesc")
def array_format(call: Call, result: int, handle: int) -> None:
    channels = call.device.lookup(handle, Array).format
    call.put(result, "5i", *channels.bits, channels.kind)


@entry("cudaArrayGetInfo")
def array_information(call: Call, format_: int, extent: int, flags: int, handle: int) -> None:
    array = call.device.lookup(handle, Array)
    call.put_if_wanted(format_, "5i", *array.format.bits, array.format.kind)
    call.put_if_wanted(extent, "3Q", *array.extent)
    call.put_if_wanted(flags, "I", array.flags)


def _corner(call: Call, handle: int, x: int, y: int) -> Box:
    return call.device.lookup(handle, Array).box.moved(x, y, 0)


@entry("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_rectangle_to_array(
    call: Call,
    array: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: Int,
    stream: int,
) -> None:
    boxes = _corner(call, array, x, y), Box(source, pitch)
    issue(call, copy_command(call.device, *boxes, (width, height, 1), kind), stream)


@entry("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_rectangle_from_array(
    call: Call,
    target: int,
    pitch: int,
    array: int,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: Int,
    stream: int,
) -> None:
    boxes = Box(target, pitch), _corner(call, array, x, y)
    issue(call, copy_command(call.device, *boxes, (width, height, 1), kind), stream)


@entry("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_to_array(
    call: Call, array: int, x: int, y: int, source: int, size: int, kind: Int, stream: int
) -> None:
    copy_rectangle_to_array(call, array, x, y, source, size, size, 1, kind, stream)


@entry("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_from_array(
    call: Call, target: int, array: int, x: int, y: int, size: int, kind: Int, stream: int
) -> None:
    copy_rectangle_from_array(call, target, size, array, x, y, size, 1, kind, stream)


def _create_image(call: Call, result: int, resource: int, sampling: dict[str, Any]) -> None:
    fields = call.get_struct(resource, "cudaResourceDesc")
    if fields["resType"] == _ARRAY:
        array = call.device.lookup(fields["res.array.array"], Array)
        box, channels, extent = array.box, array.format, array.extent
    else:
        require(fields["resType"] in (_LINEAR, _PITCHED))
        channels = _format(call, *(fields[f"res.linear.desc.{name}"] for name in "xyzwf"))
        box = Box(fields["res.linear.devPtr"], fields["res.pitch2D.pitchInBytes"])
        extent = fields["res.pitch2D.width"], fields["res.pitch2D.height"], 0
        if fields["resType"] == _LINEAR:
            box, extent = (
                Box(box.address),
                (fields["res.linear.sizeInBytes"] // channels.size, 0, 0),
            )
            sampling = {"readMode": sampling.get("readMode", 0), "addressMode": [BORDER] * 3}
        require(call.device.memory.find(box.address) and max(extent) < 2**31)
    blendable = channels.kind == FLOAT or sampling.get("readMode")
    require(blendable or not sampling.get("filterMode"), "InvalidFilterSetting")
    # An axis that the image lacks has no border.
    modes = zip(sampling.get("addressMode", [1] * 3), extent, strict=True)
    image = describe_image(
        box, channels, extent, {**sampling, "addressMode": [m if n else 1 for m, n in modes]}
    )
    address = call.device.memory.allocate(len(image), "image").address
    ctypes.memmove(address, image, len(image))
    call.put(result, "Q", address)


@entry("cudaCreateTextureObject")
def create_texture(call: Call, result: int, resource: int, description: int, view: int) -> None:
    sampling = call.get_struct(description, "cudaTextureDesc")
    if view or sampling["sRGB"] or sampling["seamlessCubemap"]:
        raise UnsupportedError(
            call.request.name,
            "Resource views, sRGB and seamless cube maps are not supported. Omit them.",
        )
    _create_image(call, result, resource, sampling)


@entry("cudaCreateSurfaceObject")
def create_surface(call: Call, result: int, resource: int) -> None:
    _create_image(call, result, resource, {})


@entry("cudaDestroyTextureObject cudaDestroySurfaceObject")
def destroy_image(call: Call, handle: int) -> None:
    allocation = call.device.memory.find(handle)
    require(not handle or (allocation and allocation.kind == "image"))
    if allocation:
        call.synchronise()
        call.device.memory.free(allocation)
