"""The built-in metrics of the `counts` and `standard` levels, written as probes."""

from __future__ import annotations

from dataclasses import dataclass

from warplens.probes.ir import Constant, Fact, Observe, Plan, Point, Unary
from warplens.ptx import isa
from warplens.ptx.kernel import Kernel
from warplens.ptx.syntax import Instruction


@dataclass(frozen=True)
class _Site:
    """An instruction, with the counters of its segment's runs and active lanes."""

    plan: Plan
    index: int
    instruction: Instruction
    runs: int
    lanes: int

    def credit(self, metric: str, counter: int, weight: int = 1) -> None:
        self.plan.credit(self.index, metric, counter, weight)

    def enabled(self, operator: str) -> int:
        """The counter of enabled lanes ("count"), or of runs that have one ("any")."""
        if self.instruction.guard is None:
            return self.lanes if operator == "count" else self.runs
        return self.plan.count(Point(self.index), Unary(operator, Observe(Fact.ENABLED)))


def plan_level(kernel: Kernel, level: str | None) -> Plan:
    """The probes for a level. With None there are none, for launches that are left out."""
    plan = Plan()
    for routine in kernel.routines.values() if level else ():
        for segment in routine.segments:
            first = routine.first_site + segment.start
            runs = plan.count(Point(first), Constant(1))
            lanes = plan.count(Point(first), Unary("count", Observe(Fact.ACTIVE)))
            if segment.starts_block:
                plan.credit(first, "block_executions", runs)
            for index in range(first, routine.first_site + segment.stop):
                site = _Site(plan, index, kernel.instructions[index], runs, lanes)
                _instruction_counts(site)
                for access in isa.accesses(site.instruction) if level == "standard" else ():
                    _memory_counts(site, access)
    return plan


def _instruction_counts(site: _Site) -> None:
    instruction = site.instruction
    site.credit("warp_instructions", site.runs)
    site.credit("thread_instructions", site.lanes)
    site.credit("predicated_on_instructions", site.enabled("count"))
    if isa.is_conditional_branch(instruction):
        site.credit("branches", site.runs)
        diverged = site.plan.count(Point(site.index), Observe(Fact.DIVERGED))
        site.credit("divergent_branches", diverged)
    if flops := isa.flops(instruction):
        precision, count = flops
        per = "any" if precision == "tensor" else "count"
        site.credit(f"flops_{precision}", site.enabled(per), count)
    if isa.is_block_barrier(instruction):
        site.credit("barriers", site.enabled("any"))
    if isa.instruction_class(instruction) == "atomic":
        site.credit("atomics", site.enabled("count"))


def _memory_counts(site: _Site, access: isa.Access) -> None:
    if access.kind in ("atomic", "texture"):
        site.credit(f"{access.kind}_requests", site.enabled("any"))
        site.credit(f"{access.kind}_bytes", site.enabled("count"), access.width)
        return
    point = Point(site.index, access.kind)
    generic = access.space == "generic"
    for space in ("global", "shared", "local", "const") if generic else (access.space,):
        if space == "param" or (space, access.kind) == ("const", "store"):
            continue

        def counter(fact: Fact, operator: str = "", space: str = space) -> int:
            seen = Observe(fact, space)
            return site.plan.count(point, Unary(operator, seen) if operator else seen)

        own = generic or access.partial
        requests = counter(Fact.ACCESSING, "any") if own else site.enabled("any")
        lanes = counter(Fact.ACCESSING, "count") if own else site.enabled("count")
        name = "constant" if space == "const" else f"{space}_{access.kind}"
        site.credit(f"{name}_requests", requests)
        site.credit(f"{name}_bytes", lanes, access.width)
        if space == "global":
            site.credit("global_ideal_sectors", counter(Fact.IDEAL_SECTORS))
            site.credit(f"{name}_sectors", counter(Fact.IDEAL_SECTORS))
            site.credit(f"{name}_sectors", counter(Fact.EXCESS_SECTORS))
        elif space == "shared":
            groups = requests if access.width <= 4 else counter(Fact.BANK_GROUPS)
            site.credit(f"{name}_wavefronts", groups)
            site.credit(f"{name}_wavefronts", counter(Fact.BANK_CONFLICTS))
            site.credit("shared_bank_conflicts", counter(Fact.BANK_CONFLICTS))
