"""The driver's own forms of contexts, queries, copies and launches."""

from __future__ import annotations

import os
import re

from warplens.cuda import launches, properties
from warplens.cuda.api import kernels, memory
from warplens.cuda.api.copies import issue, linear_copy
from warplens.cuda.api.devices import reset_device
from warplens.cuda.api.table import Int, Unsigned, entry
from warplens.cuda.call import Call
from warplens.cuda.commands import Box, KernelCommand
from warplens.cuda.device import Context
from warplens.cuda.interface import DRIVER, driver_symbol, enum_names
from warplens.cuda.modules import Function
from warplens.cuda.status import CudaError, UnsupportedError, error_text, require
from warplens.cuda.submission import submit
from warplens.cuda.transfers import DEFAULT_KIND, copy_command, device_view, fill_command

_PARAMETER_BUFFER, _PARAMETER_SIZE = 1, 2
_PER_THREAD_STREAMS = 2
_HOST_MEMORY, _ARRAY_MEMORY = 1, 3


@entry("cuInit", always=True)
def initialise(call: Call) -> None:
    """The device exists from the program's first call."""


@entry("cuGetExportTable", always=True)
def private_table(call: Call) -> None:
    """These are NVIDIA's private interfaces. Its compilers ask, and carry on without them.

    Its runtime cannot, so one that was too well stripped to be noticed shows itself here.
    """
    caller = os.fsdecode(call.request.payload)
    if call.device.found_entries and not re.search(
        "nvrtc|nvjitlink|nvvm|nvfatbin", caller, re.IGNORECASE
    ):
        raise UnsupportedError(
            caller,
            "It needs NVIDIA's private driver interfaces, as a stripped static runtime does. Use "
            "the driver API, a shared runtime, or a build that is not stripped.",
        )
    raise CudaError("NotSupported")


@entry("cuGetProcAddress cuGetProcAddress_v2", always=True)
def find_entry(call: Call, name: int, result: int, version: Int, flags: int, status: int) -> None:
    call.device.found_entries = True
    symbol = driver_symbol(call.get_string(name), version, bool(flags & _PER_THREAD_STREAMS))
    call.put(result, "Q", call.client.driver_address(symbol) if symbol else 0)
    if call.request.name != "cuGetProcAddress":
        call.put_if_wanted(status, "i", symbol is None)
    else:
        require(symbol, "SymbolNotFound")


@entry("cudaGetDriverEntryPoint", always=True)
def find_entry_for_runtime(call: Call, name: int, result: int, flags: int, status: int) -> None:
    find_entry(call, name, result, 1000 * call.request.version + 90, flags, status)


entry("cudaGetDriverEntryPointByVersion", always=True)(find_entry)


@entry("cuGetErrorName cuGetErrorString", always=True)
def describe_error(call: Call, code: Int, result: int) -> None:
    name = enum_names(DRIVER, "CUresult").get(code)
    text = name if call.request.name == "cuGetErrorName" else error_text(code)
    call.put(result, "Q", call.device.static_string(text) if name and text else 0)
    require(name)


@entry("cuDeviceGet", always=True)
def get_device(call: Call, result: int, ordinal: Int) -> None:
    call.put(result, "i", call.device.check_ordinal(ordinal))


@entry("cuDeviceGetName", always=True)
def device_name(call: Call, text: int, capacity: Int) -> None:
    call.put_string(text, capacity, properties.device_name(call.device.gpu))


@entry("cuDeviceGetUuid cuDeviceGetUuid_v2", always=True)
def device_uuid(call: Call, result: int, ordinal: Int) -> None:
    call.put(result, "16s", properties.device_uuid(call.device.gpu, ordinal))


@entry("cuDeviceTotalMem_v2", always=True)
def total_memory(call: Call, size: int) -> None:
    call.put(size, "Q", call.device.memory.capacity)


@entry("cuDeviceComputeCapability", always=True)
def capability(call: Call, major: int, minor: int) -> None:
    call.put(major, "i", call.device.gpu.capability // 10)
    call.put(minor, "i", call.device.gpu.capability % 10)


@entry("cuDevicePrimaryCtxRetain")
def primary_context(call: Call, result: int, ordinal: Int) -> None:
    call.put(result, "Q", call.device.primary_context(call.device.check_ordinal(ordinal)))


@entry(
    "cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxSetFlags_v2",
    always=True,
)
def keep_primary_context(call: Call, ordinal: Int) -> None:
    call.device.check_ordinal(ordinal)


entry("cuDevicePrimaryCtxReset_v2", always=True)(reset_device)


@entry("cuDevicePrimaryCtxGetState", always=True)
def primary_context_state(call: Call, ordinal: Int, flags: int, active: int) -> None:
    call.put(flags, "I", call.device.flags)
    call.put(active, "i", 1)


def _follow_context(call: Call) -> None:
    contexts = call.thread.contexts
    context = call.device.find(contexts[-1], Context) if contexts else None
    call.thread.ordinal = context.ordinal if context else 0


@entry("cuCtxCreate_v2")
def create_context(call: Call, result: int, flags: Unsigned, ordinal: Int) -> None:
    """The contexts of a device share its memory and its default stream."""
    push_context(call, call.put_handle(result, Context(call.device.check_ordinal(ordinal))))


@entry("cuCtxCreate_v4")
def create_configured_context(
    call: Call, result: int, options: int, flags: Unsigned, ordinal: Int
) -> None:
    create_context(call, result, flags, ordinal)


@entry("cuCtxDestroy_v2", always=True)
def destroy_context(call: Call, context: int) -> None:
    call.device.scheduler.wait(call.device.scheduler.unfinished(None))
    call.device.release(context, Context)
    if call.thread.contexts[-1:] == [context]:
        pop_context(call, 0)


@entry("cuCtxPushCurrent_v2", always=True)
def push_context(call: Call, context: int) -> None:
    call.device.lookup(context, Context, "DeviceUninitialized")
    call.thread.contexts.append(context)
    _follow_context(call)


@entry("cuCtxPopCurrent_v2", always=True)
def pop_context(call: Call, result: int) -> None:
    require(call.thread.contexts, "DeviceUninitialized")
    call.put_if_wanted(result, "Q", call.thread.contexts.pop())
    _follow_context(call)


@entry("cuCtxSetCurrent", always=True)
def set_context(call: Call, context: int) -> None:
    del call.thread.contexts[-1:]
    if context:
        push_context(call, context)


@entry("cuCtxGetCurrent", always=True)
def current_context(call: Call, result: int) -> None:
    call.put(result, "Q", call.thread.contexts[-1] if call.thread.contexts else 0)


@entry("cuCtxGetDevice", always=True)
def context_device(call: Call, ordinal: int) -> None:
    require(call.thread.contexts, "DeviceUninitialized")
    call.put(ordinal, "i", call.thread.ordinal)


@entry("cuStreamGetCtx")
def stream_context(call: Call, stream: int, result: int) -> None:
    current = call.thread.contexts[-1:] or [call.device.primary_context(call.stream(stream).device)]
    call.put(result, "Q", *current)


@entry("cuCtxGetApiVersion")
def context_version(call: Call, context: int, version: int) -> None:
    call.put(version, "I", 3020)


@entry("cuMemGetAddressRange_v2")
def address_range(call: Call, start: int, size: int, address: int) -> None:
    allocation = call.device.memory.find(address)
    if allocation is None:
        raise CudaError("SymbolNotFound")
    call.put_if_wanted(start, "Q", allocation.address)
    call.put_if_wanted(size, "Q", allocation.size)


def _put_pointer_attribute(call: Call, result: int, attribute: int, address: int) -> None:
    kind, allocation = memory.classify(call, address)
    ordinal = call.device.owned.get(allocation.address, 0) if allocation else -2
    answers = {
        "CONTEXT": ("Q", call.device.primary_context(ordinal) if allocation else 0),
        "MEMORY_TYPE": ("I", min(kind, memory.DEVICE)),
        "DEVICE_POINTER": ("Q", device_view(call.device, address) or 0),
        "HOST_POINTER": ("Q", 0 if kind == memory.DEVICE else address),
        "IS_MANAGED": ("?", kind == memory.MANAGED),
        "DEVICE_ORDINAL": ("i", ordinal),
        "RANGE_START_ADDR": ("Q", allocation.address if allocation else 0),
        "RANGE_SIZE": ("Q", allocation.size if allocation else 0),
        "BUFFER_ID": ("Q", allocation.address if allocation else 0),
    }
    name = enum_names(DRIVER, "CUpointer_attribute").get(attribute, str(attribute))
    if (key := name.removeprefix("CU_POINTER_ATTRIBUTE_")) not in answers:
        raise UnsupportedError(
            call.request.name, f"The attribute {name} is not supported. Omit it."
        )
    call.put(result, *answers[key])


@entry("cuPointerGetAttribute")
def pointer_attribute(call: Call, result: int, attribute: Int, address: int) -> None:
    require(memory.classify(call, address)[1])
    _put_pointer_attribute(call, result, attribute, address)


@entry("cuPointerGetAttributes")
def pointer_attributes(
    call: Call, count: Unsigned, attributes: int, results: int, address: int
) -> None:
    for attribute, result in zip(
        call.get(attributes, f"{count}i"), call.get_words(results, count), strict=True
    ):
        _put_pointer_attribute(call, result, attribute, address)


@entry(
    "cuMemcpy cuMemcpyAsync cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuMemcpyDtoD_v2 "
    "cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2"
)
def copy(call: Call, target: int, source: int, size: int, stream: int) -> None:
    kind = {"HtoD": 1, "DtoH": 2, "DtoD": 3}.get(call.request.name[8:12], DEFAULT_KIND)
    issue(call, linear_copy(call, target, source, size, kind), stream)


@entry("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2 cuMemcpy2DAsync_v2 cuMemcpy3D_v2 cuMemcpy3DAsync_v2")
def copy_box(call: Call, pointer: int, stream: int) -> None:
    fields, boxes = call.get_struct(pointer, f"CUDA_MEMCPY{call.request.name[8:10]}"), []
    for side in ("dst", "src"):
        require(fields[f"{side}MemoryType"] != _ARRAY_MEMORY)
        address = fields[
            side + ("Host" if fields[f"{side}MemoryType"] == _HOST_MEMORY else "Device")
        ]
        box = Box(
            address, fields[f"{side}Pitch"], fields[f"{side}Pitch"] * fields.get(f"{side}Height", 0)
        )
        boxes.append(
            box.moved(fields[f"{side}XInBytes"], fields[f"{side}Y"], fields.get(f"{side}Z", 0))
        )
    extent = fields["WidthInBytes"], fields["Height"], fields.get("Depth", 1)
    issue(call, copy_command(call.device, boxes[0], boxes[1], extent, DEFAULT_KIND), stream)


@entry(
    "cuMemsetD8_v2 cuMemsetD16_v2 cuMemsetD32_v2 cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async"
)
def fill(call: Call, target: int, value: Unsigned, count: int, stream: int) -> None:
    size = {"8": 1, "1": 2, "3": 4}[call.request.name[len("cuMemsetD")]]
    pattern = value.to_bytes(4, "little")[:size]
    issue(call, fill_command(call.device, Box(target), (count * size, 1, 1), pattern), stream)


def kernel_parameters(
    call: Call, function: Function, pointers: int, extra: int, position: int | None
) -> bytes:
    """Arguments come as an array of pointers or, in `extra`, already packed."""
    if not extra:
        return launches.gather_parameters(call, function, pointers, position)
    options = {}
    while key := call.get(extra, "Q")[0]:
        (options[key],) = call.get(extra + 8, "Q")
        extra += 16
    require(not pointers and {_PARAMETER_BUFFER, _PARAMETER_SIZE} <= options.keys())
    return call.client.read(options[_PARAMETER_BUFFER], *call.get(options[_PARAMETER_SIZE], "Q"))


@entry("cuLaunchKernel cuLaunchCooperativeKernel")
def launch(
    call: Call,
    handle: int,
    grid_x: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    x: Unsigned,
    y: Unsigned,
    z: Unsigned,
    shared: Unsigned,
    stream: int,
    pointers: int,
    extra: int,
) -> None:
    function, cooperative = kernels.find_function(call, handle), "Cooperative" in call.request.name
    parameters = kernel_parameters(call, function, pointers, 0 if cooperative else extra, 9)
    command = KernelCommand(
        function, (grid_x, grid_y, grid_z), (x, y, z), shared, parameters, cooperative
    )
    submit(call, call.stream(stream), command)


@entry("cuLaunchKernelEx")
def launch_configured(
    call: Call, configuration: int, handle: int, pointers: int, extra: int
) -> None:
    fields, function = (
        call.get_struct(configuration, "CUlaunchConfig"),
        kernels.find_function(call, handle),
    )
    grid, block = (
        tuple(fields[f"{kind}Dim{axis}"] for axis in "XYZ") for kind in ("grid", "block")
    )
    parameters = kernel_parameters(call, function, pointers, extra, None)
    cooperative = kernels.is_cooperative(call, function, fields["attrs"], fields["numAttrs"])
    command = KernelCommand(
        function, grid, block, fields["sharedMemBytes"], parameters, cooperative
    )
    submit(call, call.stream(fields["hStream"]), command)


@entry("cuFuncGetAttribute cuKernelGetAttribute")
def function_attribute(call: Call, result: int, attribute: Unsigned, handle: int) -> None:
    """The first ten are numbered in the order of `function_attributes`. The rest are about clusters."""
    require(attribute in enum_names(DRIVER, "CUfunction_attribute"))
    values = list(kernels.function_attributes(call, handle).values())
    call.put(result, "i", values[attribute] if attribute < len(values) else 0)


@entry("cuKernelSetAttribute")
def set_kernel_attribute(call: Call, attribute: Unsigned, value: Int, handle: int) -> None:
    kernels.set_attribute(call, handle, attribute, value)


@entry("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags")
def best_block_size(
    call: Call, grid: int, block: int, handle: int, sizer: int, shared: int, limit: Int
) -> None:
    if sizer:
        raise UnsupportedError(
            call.request.name, "A size callback is not supported. Pass a fixed size."
        )
    kernel = kernels.loaded(call, handle)[1]
    most = min(limit or properties.MAX_THREADS, launches.thread_limit(kernel))
    blocks = {
        n: kernels.resident_blocks(call, kernel, n, shared) for n in (most, *range(32, most, 32))
    }
    threads = max(blocks, key=lambda n: (n * blocks[n], n))
    call.put(grid, "i", blocks[threads] * call.device.gpu.multiprocessors)
    call.put(block, "i", threads)
