"""Logic, shifts and bit fields."""

from __future__ import annotations

from warplens.engine.builder import Value
from warplens.engine.operation import Operation
from warplens.engine.semantics.table import BITS, INTEGERS, defines
from warplens.ptx.syntax import PtxError

# For each mode of `prmt`, the generic selector that each value of its 2-bit selector stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def shifted(value: Value, opcode: str, amount: Value) -> Value:
    """A shift by any 32-bit amount: beyond the width, every bit is shifted out."""
    bits = value.bits
    if amount.known is not None and amount.known < bits:
        return value.apply(opcode, amount.known)
    result = value.apply(opcode, amount.intrinsic("umin", bits - 1).resize(bits))
    return result if opcode == "ashr" else amount.compare("ult", bits).select(result, 0)


def _low_ones(like: Value, count: Value) -> Value:
    return ~shifted(like.like(-1), "shl", count)


@defines("and or xor", f"pred {BITS}")
def logic(op: Operation) -> Value:
    return op.source(0).apply(op.instruction.opcode, op.source(1))


@defines("not", f"pred {BITS}")
def complement(op: Operation) -> Value:
    return ~op.source(0)


@defines("cnot", BITS)
def logical_not(op: Operation) -> Value:
    return op.source(0).compare("eq", 0).resize(op.bits)


@defines("lop3", "b32", "and or")
def lookup_logic(op: Operation) -> list[Value]:
    a, b, c, table = op.sources(4)
    if table.known is None:
        raise PtxError("the table of lop3 must be a constant")
    result = a.like(0)
    for row in range(8):
        if table.known >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    if combine := op.instruction.pick("and", "or"):
        return [result, result.compare("ne", 0).apply(combine, op.source(4, "pred"))]
    return [result]


@defines("shl shr", f"{BITS} {INTEGERS}")
def shift(op: Operation) -> Value:
    opcode = "shl" if op.instruction.opcode == "shl" else "ashr" if op.signed else "lshr"
    return shifted(op.source(0), opcode, op.source(1, "u32"))


@defines("shf", "b32", "l r clamp wrap")
def funnel_shift(op: Operation) -> Value:
    low, high, amount = op.sources(3)
    result = high.intrinsic("fshl" if op.has("l") else "fshr", low, amount)
    if op.has("wrap"):
        return result
    return amount.compare("ult", 32).select(result, low if op.has("l") else high)


@defines("popc", "b32 b64")
def population(op: Operation) -> Value:
    return op.source(0).intrinsic("ctpop").resize(32)


@defines("clz", "b32 b64")
def leading_zeros(op: Operation) -> Value:
    return op.source(0).intrinsic("ctlz", flag=True).resize(32)


@defines("brev", "b32 b64")
def reverse(op: Operation) -> Value:
    return op.source(0).intrinsic("bitreverse")


@defines("bfind", "s32 u32 s64 u64", "shiftamt")
def find_highest(op: Operation) -> Value:
    a = op.source(0)
    if op.signed:
        a ^= a.apply("ashr", op.bits - 1)
    zeros = a.intrinsic("ctlz", flag=True).resize(32)
    return a.compare("eq", 0).select(-1, zeros if op.has("shiftamt") else op.bits - 1 - zeros)


@defines("fns", "b32")
def find_nth_set(op: Operation) -> Value:
    return op.warp.compute("wl_find_nth_set", op.sources(3))


@defines("bfe", "s32 u32 s64 u64")
def extract_field(op: Operation) -> Value:
    a, start, length = op.source(0), op.source(1, "u32") & 0xFF, op.source(2, "u32") & 0xFF
    inside = _low_ones(a, length)
    field = shifted(a, "ashr" if op.signed else "lshr", start) & inside
    if not op.signed:
        return field
    negative = (shifted(a, "ashr", start + length - 1) & 1).compare("ne", 0)
    return (negative & length.compare("ne", 0)).select(field | ~inside, field)


@defines("bfi", "b32 b64")
def insert_field(op: Operation) -> Value:
    field, into = op.sources(2)
    start, length = op.source(2, "u32") & 0xFF, op.source(3, "u32") & 0xFF
    inside = shifted(_low_ones(field, length), "shl", start)
    return into & ~inside | shifted(field, "shl", start) & inside


@defines("bmsk", "b32", "clamp wrap")
def bit_mask(op: Operation) -> Value:
    start, length = (value & 31 if op.has("wrap") else value for value in op.sources(2))
    return shifted(_low_ones(start, length), "shl", start)


@defines("szext", "s32 u32", "clamp wrap")
def extend_low_bits(op: Operation) -> Value:
    a, count = op.sources(2)
    count = count & 31 if op.has("wrap") else count.intrinsic("umin", 32)
    spare = 32 - count
    return shifted(shifted(a, "shl", spare), "ashr" if op.signed else "lshr", spare)


@defines("prmt", "b32", " ".join(_PERMUTATIONS))
def permute_bytes(op: Operation) -> Value:
    a, b, selector = op.sources(3)
    if mode := op.instruction.pick(*_PERMUTATIONS):
        table = sum(entry << 16 * i for i, entry in enumerate(_PERMUTATIONS[mode]))
        selector = (op.builder.i64(table) >> (selector & 3).resize(64) * 16).resize(32)
    result = a.like(0)
    for position in range(4):
        code = selector >> 4 * position
        byte = (code & 4).compare("eq", 0).select(a, b) >> (code & 3) * 8 & 0xFF
        result |= (code & 8).compare("eq", 0).select(byte, (byte >> 7) * 0xFF) << 8 * position
    return result
