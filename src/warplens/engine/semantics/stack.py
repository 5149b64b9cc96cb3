"""Dynamic stack allocation. Each lane's grows from address 0 of local memory, below the frames."""

from __future__ import annotations

from warplens.engine.abi import LANES, FaultKind
from warplens.engine.builder import Value, to_lanes, to_mask
from warplens.engine.layout import DYNAMIC_STACK_BYTES
from warplens.engine.operation import Operation
from warplens.engine.semantics.table import defines


def _move_top(op: Operation, top: Value) -> None:
    op.warp.trap_if(
        op.enabled & to_mask(top.compare("ugt", DYNAMIC_STACK_BYTES)),
        op.site,
        FaultKind.STACK_OVERFLOW,
    )
    op.warp.field("stack_tops").store(to_lanes(op.enabled).select(top, save(op)).resize(32))


@defines("stacksave", "u32 u64")
def save(op: Operation) -> Value:
    return op.warp.field("stack_tops").load("i32", LANES).resize(64)


@defines("stackrestore", "u32 u64")
def restore(op: Operation) -> None:
    _move_top(op, op.source(0).resize(64))


@defines("alloca", "u32 u64")
def allocate(op: Operation) -> Value:
    alignment = op.source(1).resize(64) if op.source_count > 1 else op.builder.i64(8)
    start = save(op) + alignment - 1 & -alignment
    _move_top(op, start.intrinsic("uadd.sat", op.source(0).resize(64)))
    return start
