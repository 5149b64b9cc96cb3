"""Loads, stores and atomics."""

from __future__ import annotations

from warplens.engine.access import Request, resolve_address, serve_generally
from warplens.engine.builder import Value
from warplens.engine.operation import Operation
from warplens.engine.patterns import load_or_store
from warplens.engine.semantics.formats import pack
from warplens.engine.semantics.moves import SPACES
from warplens.engine.semantics.table import BITS, FLOATS, HALVES, INTEGERS, defines
from warplens.ptx import isa
from warplens.ptx.syntax import PtxError

ORDERING = "weak volatile relaxed acquire release acq_rel mmio cta gpu sys"
CACHING = "ca cg cs lu cv wb wt nc L1::* L2::*"
_DATA = f"b8 s8 u8 b128 {BITS} {INTEGERS} {FLOATS} f16"
_ATOMIC = ("add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max")


def request_of(op: Operation, operation: str, data: list[Value]) -> Request:
    """The access that an instruction's first source operand, an address, asks for."""
    bits = min(op.bits, 64)  # A 128-bit value moves as a vector of two.
    count = isa.vector_length(op.instruction) * op.bits // bits
    space, address, trusted = resolve_address(
        op, op.operand(0), isa.space_of(op.instruction), bits // 8 * count
    )
    return Request(op, operation, space, address, op.enabled, bits, count, tuple(data), trusted)


def _refuse_indivisible(op: Operation) -> None:
    if op.bits == 128 and op.has("relaxed", "acquire", "release", "volatile", "v2", "v4", "v8"):
        raise PtxError(f"the instruction {op.instruction.mnemonic} is not supported")


def _order(op: Operation) -> None:
    """x86 keeps loads and stores in order by itself. This keeps LLVM from moving them."""
    if op.has("acquire", "release", "acq_rel"):
        op.builder.do("fence acq_rel")


@defines("ld ldu", _DATA, f"{SPACES} {ORDERING} {CACHING} v2 v4 v8")
def load(op: Operation) -> list[Value]:
    _refuse_indivisible(op)
    values = load_or_store(request_of(op, "load", []))
    _order(op)
    return [pack(values)] if op.bits == 128 else values


@defines("st", _DATA, f"{SPACES} {ORDERING} {CACHING} v2 v4 v8")
def store(op: Operation) -> None:
    _refuse_indivisible(op)
    data = op.elements(1)
    if len(data) != isa.vector_length(op.instruction):
        raise PtxError(f"{op.instruction.mnemonic} is given {len(data)} values")
    if op.bits == 128:
        data = [data[0].resize(64), (data[0] >> 64).resize(64)]
    if op.warp.unit.variant.lockstep and isa.space_of(op.instruction) in ("global", "generic"):
        op.warp.call("wl_take_turns", "void")
    _order(op)
    load_or_store(request_of(op, "store", data))


@defines(
    "atom red",
    f"{BITS} {INTEGERS} {FLOATS} {HALVES}",
    f"global shared shared::cta {ORDERING} {' '.join(_ATOMIC)} noftz L2::cache_hint",
)
def atomic(op: Operation) -> list[Value]:
    """Lanes take their turns in order."""
    operation = op.instruction.pick(*_ATOMIC)
    if "f" in op.type and operation == "add":
        operation += {"f16": ".f16", "bf16": ".bf16"}.get(op.type.removesuffix("x2"), ".f")
    elif not operation or ("f" in op.type and operation not in ("exch", "cas")):
        raise PtxError(f"the instruction {op.instruction.mnemonic} is not supported")
    elif operation in ("min", "max"):
        operation += ".s" if op.signed else ".u"
    data = [op.source(1), op.source(2)] if operation == "cas" else [op.source(1)]
    return serve_generally(request_of(op, operation, data))


@defines("prefetch prefetchu applypriority discard", modifiers=f"{SPACES} L1 L2 L2::*")
def cache_hint(op: Operation) -> None:
    """There is no cache to steer."""


@defines("createpolicy", "b64", "fractional range cvt global L2 L2::*")
def create_cache_policy(op: Operation) -> Value:
    return op.builder.i64(0)
