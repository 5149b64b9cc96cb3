"""The common cuBLAS calls, served by NumPy and not measured. Programs use them as their reference."""

from __future__ import annotations

import ctypes
import re
from dataclasses import dataclass
from typing import Any

from warplens.cuda.api.table import Int, entry
from warplens.cuda.call import Call
from warplens.cuda.commands import Box
from warplens.cuda.status import UnsupportedError, require
from warplens.cuda.transfers import DEFAULT_KIND, copy_command, submit_copy
from warplens.profile.log import Problem

_PREFIX_TYPES = {"H": "f2", "S": "f4", "D": "f8"}
# cudaDataType, and the type of alpha and beta for each cublasComputeType_t.
_DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 10: "i4"}
_SCALAR_TYPES = {**_DATA_TYPES, 64: "f2", 65: "f2", 70: "f8", 71: "f8", 72: "i4", 73: "i4"}


@dataclass
class Handle:
    stream: int = 0
    pointer_mode: int = 0
    math_mode: int = 0


def _handle(call: Call, handle: int) -> Handle:
    return call.device.lookup(handle, Handle, "InitializationError")


@entry("cublasCreate_v2")
def create(call: Call, result: int) -> None:
    call.put_handle(result, Handle())


@entry("cublasDestroy_v2", always=True)
def destroy(call: Call, handle: int) -> None:
    call.device.release(handle, Handle)


_SETTINGS = {
    "Stream": ("stream", "Q"),
    "PointerMode": ("pointer_mode", "I"),
    "MathMode": ("math_mode", "I"),
}


@entry("cublasSetStream_v2 cublasSetPointerMode_v2 cublasSetMathMode")
def change_setting(call: Call, handle: int, value: int) -> None:
    name, code = _SETTINGS[call.request.name[len("cublasSet") :].removesuffix("_v2")]
    setattr(_handle(call, handle), name, value if code == "Q" else value & 0xFFFF_FFFF)


@entry("cublasGetStream_v2 cublasGetPointerMode_v2 cublasGetMathMode")
def read_setting(call: Call, handle: int, result: int) -> None:
    name, code = _SETTINGS[call.request.name[len("cublasGet") :].removesuffix("_v2")]
    call.put(result, code, getattr(_handle(call, handle), name))


@entry("cublasSetMatrix cublasGetMatrix")
def copy_matrix(
    call: Call,
    rows: Int,
    columns: Int,
    size: Int,
    source: int,
    source_step: Int,
    target: int,
    step: Int,
) -> None:
    require(min(rows, columns) >= 0 and min(size, source_step, step) > 0)
    boxes = Box(target, step * size), Box(source, source_step * size)
    if command := copy_command(call.device, *boxes, (rows * size, columns, 1), DEFAULT_KIND):
        submit_copy(call, call.stream(), command, wait=True)


@entry("cublasSetVector cublasGetVector")
def copy_vector(
    call: Call, count: Int, size: Int, source: int, source_step: Int, target: int, step: Int
) -> None:
    copy_matrix(call, 1, count, size, source, source_step, target, step)


def _begin(call: Call, handle: int) -> str:
    """Waits for the handle's stream. Returns the NumPy type that the call's name stands for."""
    stream, name = call.stream(_handle(call, handle).stream), re.sub("_v2$", "", call.request.name)
    if stream in call.device.captures:
        raise UnsupportedError(
            name, "It cannot be captured in a graph. Call it outside the capture."
        )
    call.synchronise(stream)
    call.device.recorder.writer.problem(Problem("skipped", name, "It was served on the host."))
    return _PREFIX_TYPES.get(name[len("cublas")], "")


def _matrix(call: Call, address: int, type_: str, rows: int, columns: int, step: int) -> Any:
    """A column-major matrix in device memory."""
    import numpy as np

    size = int(type_[1])
    require(min(rows, columns) >= 0 and step >= max(1, rows))
    if not rows * columns:
        return np.zeros((rows, columns), type_)
    span = ((columns - 1) * step + rows) * size
    require(call.device.memory.find(address, span))
    memory = (ctypes.c_char * span).from_address(address)
    return np.ndarray((rows, columns), type_, memoryview(memory), strides=(size, step * size))


def _vector(call: Call, address: int, type_: str, count: int, step: int) -> Any:
    return _matrix(call, address, type_, 1, max(0, count), abs(step))[0, :: 1 if step > 0 else -1]


def _scalar(call: Call, address: int, type_: str) -> Any:
    return call.get(address, {"f2": "e", "f4": "f", "f8": "d", "i4": "i"}[type_])[0]


def _wide(array: Any) -> Any:
    return array.astype("f4" if array.dtype in ("f2", "f4") else "f8", copy=False)


def _update(target: Any, alpha: float, product: Any, beta: float) -> None:
    """With a beta of 0 the target is not read, so that a NaN there does not spread."""
    target[...] = alpha * product + beta * _wide(target) if beta else alpha * product


def _operand(
    call: Call, address: int, type_: str, transposed: int, rows: int, columns: int, step: int
) -> Any:
    if transposed:
        return _wide(_matrix(call, address, type_, columns, rows, step)).T
    return _wide(_matrix(call, address, type_, rows, columns, step))


@entry("cublasGemmEx")
def typed_product(
    call: Call,
    handle: int,
    flip_a: Int,
    flip_b: Int,
    m: Int,
    n: Int,
    k: Int,
    alpha: int,
    a: int,
    a_type: Int,
    lda: Int,
    b: int,
    b_type: Int,
    ldb: Int,
    beta: int,
    c: int,
    c_type: Int,
    ldc: Int,
    compute: Int,
) -> None:
    if not {a_type, b_type, c_type} <= _DATA_TYPES.keys():
        raise UnsupportedError(call.request.name, "Only int8, half, float and double are served.")
    _begin(call, handle)
    left = _operand(call, a, _DATA_TYPES[a_type], flip_a, m, k, lda)
    right = _operand(call, b, _DATA_TYPES[b_type], flip_b, k, n, ldb)
    scale, kept = (_scalar(call, p, _SCALAR_TYPES.get(compute, "f4")) for p in (alpha, beta))
    _update(_matrix(call, c, _DATA_TYPES[c_type], m, n, ldc), scale, left @ right, kept)


@entry("cublasHgemm cublasSgemm_v2 cublasDgemm_v2")
def product(
    call: Call,
    handle: int,
    flip_a: Int,
    flip_b: Int,
    m: Int,
    n: Int,
    k: Int,
    alpha: int,
    a: int,
    lda: Int,
    b: int,
    ldb: Int,
    beta: int,
    c: int,
    ldc: Int,
) -> None:
    code = "SDH".index(call.request.name[len("cublas")])
    typed_product(
        call,
        handle,
        flip_a,
        flip_b,
        m,
        n,
        k,
        alpha,
        a,
        code,
        lda,
        b,
        code,
        ldb,
        beta,
        c,
        code,
        ldc,
        code,
    )


@entry("cublasSgemv_v2 cublasDgemv_v2")
def matrix_times_vector(
    call: Call,
    handle: int,
    flip: Int,
    m: Int,
    n: Int,
    alpha: int,
    a: int,
    lda: Int,
    x: int,
    x_step: Int,
    beta: int,
    y: int,
    y_step: Int,
) -> None:
    type_ = _begin(call, handle)
    rows, columns = (n, m) if flip else (m, n)
    result = _operand(call, a, type_, flip, rows, columns, lda) @ _vector(
        call, x, type_, columns, x_step
    )
    scale, kept = _scalar(call, alpha, type_), _scalar(call, beta, type_)
    _update(_vector(call, y, type_, rows, y_step), scale, result, kept)


@entry("cublasSaxpy_v2 cublasDaxpy_v2")
def scaled_sum(
    call: Call, handle: int, n: Int, alpha: int, x: int, x_step: Int, y: int, y_step: Int
) -> None:
    type_ = _begin(call, handle)
    addend = _vector(call, x, type_, n, x_step)
    _update(_vector(call, y, type_, n, y_step), _scalar(call, alpha, type_), addend, 1)


@entry("cublasSdot_v2 cublasDdot_v2")
def dot(
    call: Call, handle: int, n: Int, x: int, x_step: Int, y: int, y_step: Int, result: int
) -> None:
    type_ = _begin(call, handle)
    value = _vector(call, x, type_, n, x_step) @ _vector(call, y, type_, n, y_step)
    call.put(result, "f" if type_ == "f4" else "d", value)
