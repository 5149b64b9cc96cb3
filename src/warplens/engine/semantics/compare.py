"""Comparisons and selection."""

from __future__ import annotations

from warplens.engine.builder import Value
from warplens.engine.operation import Operation
from warplens.engine.semantics import formats
from warplens.engine.semantics.table import BITS, FLOATS, HALVES, INTEGERS, defines
from warplens.ptx.syntax import TYPE_BITS, PtxError

_ORDERS = ("eq", "ne", "lt", "le", "gt", "ge")
_FLOAT_TESTS = {
    **{order: f"o{order}" for order in _ORDERS},
    **{f"{order}u": f"u{order}" for order in _ORDERS},
    "num": "ord",
    "nan": "uno",
}
_UNSIGNED_TESTS = {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_TYPES = f"{BITS} {INTEGERS} {FLOATS} {HALVES}"
_MODIFIERS = " ".join([*_FLOAT_TESTS, *_UNSIGNED_TESTS, "and or xor ftz"])
_ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F80_0000}


def _outcomes(op: Operation) -> list[Value]:
    """The comparison's outcome for each element."""
    is_float = "f" in op.type
    test = op.instruction.pick(*(_FLOAT_TESTS if is_float else (*_ORDERS, *_UNSIGNED_TESTS)))
    if not test:
        raise PtxError(f"{op.instruction.mnemonic} names no comparison for its type")
    if is_float:
        return [a.compare(_FLOAT_TESTS[test], b) for a, b in formats.operands(op, 2)]
    if test not in ("eq", "ne"):
        test = _UNSIGNED_TESTS.get(test) or ("s" if op.signed else "u") + test
    return [op.source(0).compare(test, op.source(1))]


def _combined(op: Operation, outcomes: list[Value]) -> list[Value]:
    combine = op.instruction.pick("and", "or", "xor")
    return [o.apply(combine, op.source(2, "pred")) for o in outcomes] if combine else outcomes


@defines("setp", _TYPES, _MODIFIERS)
def set_predicate(op: Operation) -> list[Value]:
    outcomes = _outcomes(op)
    return _combined(op, outcomes if len(outcomes) == 2 else [outcomes[0], ~outcomes[0]])


@defines("set", _TYPES, _MODIFIERS)
def set_value(op: Operation) -> Value:
    outcomes, type_ = _combined(op, _outcomes(op)), op.instruction.types[0]
    true = op.builder.constant(
        _ONES.get(formats.element_of(type_), -1), f"i{TYPE_BITS[type_] // len(outcomes)}"
    )
    return formats.pack([outcome.select(true, 0) for outcome in outcomes])


@defines("selp", f"{BITS} {INTEGERS} {FLOATS}")
def select(op: Operation) -> Value:
    return op.source(2, "pred").select(op.source(0), op.source(1))


@defines("slct", f"{BITS} {INTEGERS} {FLOATS}", "ftz")
def select_by_sign(op: Operation) -> Value:
    key, type_ = op.source(2), op.instruction.types[0]
    if op.type == "f32":
        first = (formats.flush(key, "f32") if op.has("ftz") else key).as_float().compare("oge", 0.0)
    else:
        first = key.compare("sge", 0)
    return first.select(op.source(0, type_), op.source(1, type_))


@defines("testp", FLOATS, "finite infinite number notanumber normal subnormal")
def classify(op: Operation) -> Value:
    size = op.source(0).as_float().intrinsic("fabs")
    finite = size.compare("olt", float("inf"))
    tiny = size.compare("ogt", 0.0) & size.compare("olt", 2.0 ** (-126 if op.bits == 32 else -1022))
    answers = {
        "finite": finite,
        "infinite": size.compare("oeq", float("inf")),
        "number": ~formats.is_nan(size),
        "notanumber": formats.is_nan(size),
        "normal": finite & ~tiny,  # The ISA counts the zeros as normal.
        "subnormal": tiny,
    }
    return answers[op.instruction.pick(*answers, default="finite")]
