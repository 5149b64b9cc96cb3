"""Choosing, querying and configuring devices, and the calls about errors."""

from __future__ import annotations

from contextlib import suppress

from warplens.cuda import properties
from warplens.cuda.api.table import Int, Unsigned, entry
from warplens.cuda.call import Call
from warplens.cuda.interface import enum_names
from warplens.cuda.status import CudaError, code_of, error_text, require

_HEAP_SIZE = 2
_DEFAULT_LIMITS = (1024, 1 << 20, 8 << 20, 2, 2048, 64, 0)


@entry("cudaGetLastError cudaPeekAtLastError", always=True)
def last_error(call: Call) -> int:
    code = code_of(call.device.sticky) if call.device.sticky else call.thread.last_error
    if call.request.name == "cudaGetLastError":
        call.thread.last_error = 0
    return code


@entry("cudaGetErrorString", always=True)
def error_string(call: Call, code: Int) -> int:
    return call.device.static_string(error_text(code))


@entry("cudaGetErrorName", always=True)
def error_name(call: Call, code: Int) -> int:
    return call.device.static_string(enum_names(13, "cudaError").get(code) or error_text(code))


@entry("cudaDriverGetVersion cuDriverGetVersion", always=True)
def driver_version(call: Call, version: int) -> None:
    call.put(version, "i", properties.CUDA_VERSION)


@entry("cudaRuntimeGetVersion", always=True)
def runtime_version(call: Call, version: int) -> None:
    call.put(version, "i", 12090 if call.request.version == 12 else 13000)


@entry("cudaGetDeviceCount cuDeviceGetCount", always=True)
def device_count(call: Call, count: int) -> None:
    call.put(count, "i", call.device.settings.devices)


@entry("cudaSetDevice", always=True)
def set_device(call: Call, ordinal: Int) -> None:
    call.thread.ordinal = call.device.check_ordinal(ordinal)
    call.thread.contexts[-1:] = [call.device.primary_context(ordinal)]


@entry("cudaInitDevice")
def initialise_device(call: Call, ordinal: Int) -> None:
    call.device.check_ordinal(ordinal)


@entry("cudaGetDevice cudaChooseDevice cuCtxGetDevice_v2", always=True)
def current_device(call: Call, ordinal: int) -> None:
    call.put(ordinal, "i", call.thread.ordinal)


@entry("cudaGetDeviceProperties cudaGetDeviceProperties_v2", always=True)
def device_properties(call: Call, result: int, ordinal: Int) -> None:
    device = call.device
    fields = properties.property_fields(
        device.gpu, device.check_ordinal(ordinal), device.memory.capacity
    )
    call.put_struct(result, "cudaDeviceProp", fields)


@entry("cudaDeviceGetAttribute cuDeviceGetAttribute", always=True)
def device_attribute(call: Call, value: int, attribute: Int, ordinal: Int) -> None:
    known = properties.attributes(call.device.gpu, call.device.check_ordinal(ordinal))
    names = enum_names(13, "cudaDeviceAttr")
    require(0 < attribute < max(names))
    call.put(value, "i", known.get(names.get(attribute, "").removeprefix("cudaDevAttr"), 0))


@entry("cudaDeviceGetPCIBusId cuDeviceGetPCIBusId", always=True)
def bus_id(call: Call, text: int, capacity: Int, ordinal: Int) -> None:
    call.put_string(text, capacity, properties.bus_id(call.device.check_ordinal(ordinal)))


@entry("cudaDeviceGetByPCIBusId cuDeviceGetByPCIBusId", always=True)
def device_by_bus_id(call: Call, ordinal: int, text: int) -> None:
    known = [properties.bus_id(i) for i in range(call.device.settings.devices)]
    wanted = call.get_string(text).upper()
    require(wanted in known, "InvalidDevice")
    call.put(ordinal, "i", known.index(wanted))


@entry("cudaDeviceSynchronize cudaThreadSynchronize cuCtxSynchronize cuCtxSynchronize_v2")
def synchronise_device(call: Call) -> None:
    call.synchronise()


@entry("cudaDeviceReset cudaThreadExit", always=True)
def reset_device(call: Call) -> None:
    with suppress(CudaError):
        call.synchronise()
    with call.device.loading:
        call.device.reset(call.thread.ordinal)
    call.thread.last_error = 0


@entry("cudaDeviceSetLimit cudaThreadSetLimit cuCtxSetLimit")
def set_limit(call: Call, limit: Unsigned, value: int) -> None:
    require(limit < len(_DEFAULT_LIMITS), "UnsupportedLimit")
    call.device.limits[limit] = value
    if limit == _HEAP_SIZE:
        call.device.heap.limit = value


@entry("cudaDeviceGetLimit cudaThreadGetLimit cuCtxGetLimit")
def get_limit(call: Call, value: int, limit: Unsigned) -> None:
    require(limit < len(_DEFAULT_LIMITS), "UnsupportedLimit")
    call.put(value, "Q", call.device.limits.get(limit, _DEFAULT_LIMITS[limit]))


@entry("cudaSetDeviceFlags cuCtxSetFlags")
def set_flags(call: Call, flags: Unsigned) -> None:
    call.device.flags = flags


@entry("cudaGetDeviceFlags cuCtxGetFlags")
def get_flags(call: Call, flags: int) -> None:
    call.put(flags, "I", call.device.flags | 8)  # Host memory can always be mapped.


@entry(
    "cudaDeviceSetCacheConfig cudaThreadSetCacheConfig cudaDeviceSetSharedMemConfig "
    "cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig cudaCtxResetPersistingL2Cache "
    "cudaSetValidDevices cuCtxSetCacheConfig cuCtxSetSharedMemConfig cuFuncSetCacheConfig "
    "cuFuncSetSharedMemConfig cuKernelSetCacheConfig"
)
def accept_preference(call: Call) -> None:
    """These tune hardware that is not there, and cannot change a result."""


@entry("cudaDeviceGetCacheConfig cudaThreadGetCacheConfig cuCtxGetCacheConfig")
def cache_preference(call: Call, preference: int) -> None:
    call.put(preference, "i", 0)


@entry("cudaDeviceGetSharedMemConfig cuCtxGetSharedMemConfig")
def bank_size(call: Call, configuration: int) -> None:
    call.put(configuration, "i", 1)  # Four bytes.


@entry("cudaDeviceCanAccessPeer cuDeviceCanAccessPeer")
def can_access_peer(call: Call, answer: int, ordinal: Int, peer: Int) -> None:
    call.put(answer, "i", call.device.check_ordinal(ordinal) != call.device.check_ordinal(peer))


@entry("cudaDeviceEnablePeerAccess")
def enable_peer_access(call: Call, peer: Int) -> None:
    pair = call.thread.ordinal, call.device.check_ordinal(peer)
    require(pair[0] != peer, "InvalidDevice")
    require(pair not in call.device.peers, "PeerAccessAlreadyEnabled")
    call.device.peers.add(pair)


@entry("cudaDeviceDisablePeerAccess")
def disable_peer_access(call: Call, peer: Int) -> None:
    pair = call.thread.ordinal, call.device.check_ordinal(peer)
    require(pair in call.device.peers, "PeerAccessNotEnabled")
    call.device.peers.remove(pair)


@entry("cudaProfilerStart cudaProfilerStop cuProfilerStart cuProfilerStop")
def switch_profiling(call: Call) -> None:
    call.device.profiling = call.request.name.endswith("Start")
