"""The probe IR, lowered to LLVM. Counters are per thread, so an addition needs no atomic."""

from __future__ import annotations

from collections.abc import Callable

from warplens.engine.builder import Value
from warplens.engine.warp import Warp
from warplens.probes.ir import Constant, Expression, Observe, Point

Facts = Callable[[Observe], Value]


def emit_probes(warp: Warp, point: Point, facts: Facts) -> None:
    for count in warp.unit.plan.probes.get(point, ()):
        amount = _evaluate(warp, count.amount, facts).resize(64)
        if amount.known != 0:
            counter = warp.counters.offset(8 * count.counter)
            counter.store(counter.load("i64", align=8) + amount, 8)


def _evaluate(warp: Warp, expression: Expression, facts: Facts) -> Value:
    if isinstance(expression, Constant):
        return warp.builder.i64(expression.value)
    if isinstance(expression, Observe):
        return facts(expression)
    operand = _evaluate(warp, expression.operand, facts)
    if expression.operator == "any":
        return operand.compare("ne", 0)
    return operand if operand.known == 0 else operand.intrinsic("ctpop")
