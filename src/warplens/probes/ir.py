"""The probe IR: counters that a warp adds to at chosen points of a kernel.

Every expression has one 64-bit value for the whole warp. A back end has to supply the
facts in `Fact`, and may compute them in any way that gives the same numbers.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto


class Fact(Enum):
    ACTIVE = auto()
    """The mask of lanes on the path being run."""
    ENABLED = auto()
    """The active lanes whose guard is true."""
    DIVERGED = auto()
    """1 if the active lanes of a branch go to different instructions."""
    ACCESSING = auto()
    """The lanes whose address is in the space asked about."""
    IDEAL_SECTORS = auto()
    """The fewest sectors that could hold the distinct bytes of a global access."""
    EXCESS_SECTORS = auto()
    """The sectors that it touches beyond those."""
    BANK_GROUPS = auto()
    """The warps, half warps or quarter warps that take part in a shared access."""
    BANK_CONFLICTS = auto()
    """The passes that it needs beyond one for each of them."""


@dataclass(frozen=True, slots=True)
class Observe:
    fact: Fact
    space: str = ""


@dataclass(frozen=True, slots=True)
class Constant:
    value: int


@dataclass(frozen=True, slots=True)
class Unary:
    """`operator` is "count" (of set bits) or "any" (1 if not zero)."""

    operator: str
    operand: Expression


Expression = Observe | Constant | Unary


@dataclass(frozen=True, slots=True)
class Count:
    counter: int
    amount: Expression


@dataclass(frozen=True, slots=True)
class Point:
    """Before the instruction at `site` or, if `access` names a kind, at that memory access."""

    site: int
    access: str = ""


@dataclass(frozen=True, slots=True)
class Term:
    """At `site`, `metric` gains `weight` for each unit of `counter`.

    Many terms share a counter, which is how a block is counted once and not per instruction.
    """

    site: int
    metric: str
    counter: int
    weight: int


@dataclass
class Plan:
    """The probes of one kernel, and how their counters add up to metrics."""

    counters: int = 0
    probes: dict[Point, list[Count]] = field(default_factory=lambda: defaultdict(list))
    terms: list[Term] = field(default_factory=list)

    def count(self, point: Point, amount: Expression) -> int:
        """The counter that sums `amount` at `point`, made if there is none yet."""
        for existing in self.probes[point]:
            if existing.amount == amount:
                return existing.counter
        self.probes[point].append(Count(self.counters, amount))
        self.counters += 1
        return self.counters - 1

    def credit(self, site: int, metric: str, counter: int, weight: int = 1) -> None:
        self.terms.append(Term(site, metric, counter, weight))
