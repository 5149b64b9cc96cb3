"""Launching kernels and asking about them."""

from __future__ import annotations

from warplens.cuda import launches, properties
from warplens.cuda.api.table import Int, Unsigned, entry
from warplens.cuda.call import Call
from warplens.cuda.commands import KernelCommand
from warplens.cuda.interface import enum_values, structure
from warplens.cuda.modules import Function
from warplens.cuda.names import demangle
from warplens.cuda.status import UnsupportedError, require
from warplens.cuda.submission import submit
from warplens.engine.launch import Dim3
from warplens.engine.program import LoadedKernel

# No registers are allocated here. This many never limits occupancy.
REGISTERS = 32
MAX_DYNAMIC_SHARED = 8
# The cache carve-out, and how clusters would be scheduled.
_PREFERENCES = (9, 14, 15)


def find_function(call: Call, handle: int) -> Function:
    device = call.device
    error = "InvalidDeviceFunction" if call.request.version else "InvalidResourceHandle"
    return device.stubs.get(handle) or device.lookup(handle, Function, error)


def loaded(call: Call, handle: int) -> tuple[Function, LoadedKernel]:
    function = find_function(call, handle)
    return function, launches.load_kernel(call, function, call.thread.ordinal)


@entry("__cudaLaunchKernel cudaLaunchKernel cudaLaunchCooperativeKernel")
def launch(
    call: Call, handle: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
) -> None:
    function = find_function(call, handle)
    parameters = launches.gather_parameters(call, function, arguments, position=5)
    cooperative = "Cooperative" in call.request.name
    command = KernelCommand(function, grid, block, shared, parameters, cooperative)
    submit(call, call.stream(stream), command)


def is_cooperative(call: Call, function: Function, attributes: int, count: int) -> bool:
    """Reads a launch's attributes. The others steer scheduling and caches, except for clusters."""
    layout, names = structure(13, "cudaLaunchAttribute"), enum_values(13, "cudaLaunchAttributeID")
    cooperative = False
    for position in range(count):
        fields = layout.unpack(call.client.read(attributes + position * layout.size, layout.size))
        if fields["id"] == names["cudaLaunchAttributeCooperative"]:
            cooperative = bool(fields["val.cooperative"])
        elif fields["id"] == names["cudaLaunchAttributeClusterDimension"] and any(
            fields[f"val.clusterDim.{axis}"] > 1 for axis in "xyz"
        ):
            reason = "It is launched in clusters, which are not supported. Use a path for sm_89."
            raise UnsupportedError(demangle(function.symbol), reason)
    return cooperative


@entry("cudaLaunchKernelExC")
def launch_configured(call: Call, configuration: int, handle: int, arguments: int) -> None:
    fields, function = (
        call.get_struct(configuration, "cudaLaunchConfig_t"),
        find_function(call, handle),
    )
    grid, block = (
        tuple(fields[f"{kind}Dim.{axis}"] for axis in "xyz") for kind in ("grid", "block")
    )
    parameters = launches.gather_parameters(call, function, arguments, position=None)
    cooperative = is_cooperative(call, function, fields["attrs"], fields["numAttrs"])
    command = KernelCommand(
        function, grid, block, fields["dynamicSmemBytes"], parameters, cooperative
    )
    submit(call, call.stream(fields["stream"]), command)


def function_attributes(call: Call, handle: int) -> dict[str, int]:
    function, kernel = loaded(call, handle)
    variables = kernel.layout.globals.values()
    return {
        "maxThreadsPerBlock": launches.thread_limit(kernel),
        "sharedSizeBytes": kernel.layout.static_shared_bytes,
        "constSizeBytes": sum(v.size for v in variables if v.space == "const"),
        "localSizeBytes": sum(
            v.size for v in kernel.kernel.entry.body.variables if v.space == "local"
        ),
        "numRegs": REGISTERS,
        "ptxVersion": kernel.kernel.module.capability,
        "binaryVersion": call.device.gpu.capability,
        "cacheModeCA": 0,
        "maxDynamicSharedSizeBytes": launches.dynamic_shared_limit(function, kernel),
        "preferredShmemCarveout": -1,
    }


@entry("cudaFuncGetAttributes")
def get_attributes(call: Call, result: int, handle: int) -> None:
    call.put_struct(result, "cudaFuncAttributes", function_attributes(call, handle))


@entry("cudaFuncSetAttribute cudaKernelSetAttributeForDevice cuFuncSetAttribute")
def set_attribute(call: Call, handle: int, attribute: Unsigned, value: Int) -> None:
    function, kernel = loaded(call, handle)
    if attribute == MAX_DYNAMIC_SHARED:
        require(0 <= value <= call.device.gpu.shared_per_block - kernel.layout.static_shared_bytes)
        function.dynamic_shared_limit = value
    else:
        require(attribute in _PREFERENCES)


@entry("cudaGetKernel cudaGetFuncBySymbol cuKernelGetFunction")
def kernel_handle(call: Call, result: int, handle: int) -> None:
    find_function(call, handle)
    call.put(result, "Q", handle)


@entry("cudaFuncGetName cuFuncGetName cuKernelGetName")
def function_name(call: Call, result: int, handle: int) -> None:
    call.put(result, "Q", call.device.static_string(find_function(call, handle).symbol))


@entry("cudaFuncGetParamInfo cuFuncGetParamInfo cuKernelGetParamInfo")
def parameter_information(call: Call, handle: int, position: int, offset: int, size: int) -> None:
    _, kernel = loaded(call, handle)
    parameters = kernel.kernel.entry.parameters
    require(position < len(parameters))
    call.put_if_wanted(offset, "Q", kernel.layout.parameters[parameters[position].name])
    call.put_if_wanted(size, "Q", parameters[position].size)


def resident_blocks(call: Call, kernel: LoadedKernel, threads: int, shared: int) -> int:
    if threads > launches.thread_limit(kernel):
        return 0
    return call.device.gpu.resident_blocks(threads, kernel.layout.static_shared_bytes + shared)


@entry(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessor "
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags "
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
)
def occupancy(call: Call, blocks: int, handle: int, threads: Int, shared: int) -> None:
    require(threads > 0)
    call.put(blocks, "i", resident_blocks(call, loaded(call, handle)[1], threads, shared))


@entry("cudaOccupancyAvailableDynamicSMemPerBlock cuOccupancyAvailableDynamicSMemPerBlock")
def available_shared(call: Call, size: int, handle: int, blocks: Int, threads: Int) -> None:
    require(blocks > 0 and 0 < threads <= properties.MAX_THREADS)
    function, kernel = loaded(call, handle)
    gpu = call.device.gpu
    share = gpu.shared_kib * 1024 // blocks // 128 * 128 - gpu.reserved_shared
    room = max(0, share - kernel.layout.static_shared_bytes)
    call.put(size, "Q", min(room, launches.dynamic_shared_limit(function, kernel)))
