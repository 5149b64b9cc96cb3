"""Asynchronous copies, which are made at once, and the barriers in shared memory that track them."""

from __future__ import annotations

from warplens.engine.access import Request, resolve_address, serve_generally
from warplens.engine.builder import Value, to_mask
from warplens.engine.operation import Operation
from warplens.engine.semantics.bits import shifted
from warplens.engine.semantics.memory import request_of
from warplens.engine.semantics.table import defines
from warplens.ptx import isa
from warplens.ptx.syntax import PtxError

_SHARED = "shared shared::cta"
_ORDERING = f"{_SHARED} release acquire relaxed cta"


@defines("cp.commit_group cp.wait_group cp.wait_all", modifiers="async")
def wait_for_copies(op: Operation) -> None:
    """Every copy has finished already."""


@defines("cp.mbarrier", "b64", f"async arrive noinc {_SHARED}")
def arrive_after_copies(op: Operation) -> None:
    """Without `.noinc` the barrier is told to expect the arrival too, so nothing changes."""
    if op.has("noinc"):
        serve_generally(request_of(op, "mbarrier", [op.builder.i64(1)]))


@defines("cp.async", modifiers=f"ca cg {_SHARED} global L2::*")
def copy(op: Operation) -> None:
    load, _ = isa.accesses(op.instruction)
    size, mask, wanted = load.width, op.enabled, None
    if load.partial:
        ignores = getattr(op.operand(3), "type", "") == "pred"
        wanted = op.source(3, "pred").select(0, size) if ignores else op.source(3, "u32")
        mask &= to_mask(wanted.compare("ne", 0))
    source = resolve_address(op, op.operand(1), "global", size)[1]
    words = serve_generally(Request(op, "load", "global", source, mask, 32, size // 4))
    if wanted is not None:
        kept = (wanted.intrinsic("usub.sat", 4 * i) * 8 for i in range(len(words)))
        words = [w & ~shifted(wanted.like(-1), "shl", n) for w, n in zip(words, kept, strict=True)]
    target = resolve_address(op, op.operand(0), "shared", size)[1]
    serve_generally(Request(op, "store", "shared", target, op.enabled, 32, size // 4, tuple(words)))


# atomics.c describes a barrier's bits.
@defines("mbarrier.init", "b64", _SHARED)
def initialise(op: Operation) -> None:
    count = op.source(1, "u32").resize(64)
    serve_generally(request_of(op, "store", [count << 32 | count]))


@defines("mbarrier.inval", "b64", _SHARED)
def invalidate(op: Operation) -> None:
    """Its memory is free for other uses as it is."""


@defines("mbarrier.arrive mbarrier.arrive_drop", "b64", f"noComplete {_ORDERING}")
def arrive(op: Operation) -> list[Value]:
    count = op.source(1, "u32").resize(64) if op.source_count > 1 else op.builder.i64(1)
    change = count << 32 | count if op.has("arrive_drop") else count
    return serve_generally(request_of(op, "mbarrier", [change]))


@defines("mbarrier.test_wait mbarrier.try_wait", "b64", f"parity {_ORDERING}")
def has_completed(op: Operation) -> Value:
    if op.source_count < 2:
        raise PtxError(f"{op.instruction.mnemonic} names no phase")
    phase = op.source(1, "u32").resize(64) & 1 if op.has("parity") else op.source(1) >> 63
    return (serve_generally(request_of(op, "load", []))[0] >> 63).compare("ne", phase)


@defines("mbarrier.pending_count", "b64")
def pending_count(op: Operation) -> Value:
    return op.source(0).resize(32)
