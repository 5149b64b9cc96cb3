"""What depends on the progress of other threads: polling loops and order-dependent kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from warplens.ptx import isa
from warplens.ptx.graph import Graph, Node
from warplens.ptx.kernel import Kernel
from warplens.ptx.loops import Loop, reachable
from warplens.ptx.syntax import Address, Instruction, Register, Symbol, leaves

_STEERS = "steers"
_ADDRESSES = "addresses"
_OBSERVED = "observed"
_MEMORIES = ("global", "shared", "local")


def _memories(instruction: Instruction, space: str) -> tuple[str, ...]:
    """The stores that may feed a load are not told apart within a state space."""
    if space == "param":
        address = next(op for op in instruction.operands if isinstance(op, Address))
        return (address.base.name,) if isinstance(address.base, Symbol) else ()
    return _MEMORIES if space == "generic" else (space,)


def _link(
    edges: dict[str, set[str]],
    instruction: Instruction,
    scope: Callable[[str], str],
    observes: bool,
) -> None:
    """Add the edges along which one instruction passes values."""
    inputs = [scope(register.name) for register in isa.read(instruction)]
    outputs = [scope(register.name) for register in isa.written(instruction)]

    def memory(name: str) -> str:
        return name if name in _MEMORIES else scope(name)

    for access in isa.accesses(instruction):
        names = map(memory, _memories(instruction, access.space))
        if access.kind == "load":
            inputs += names
        elif access.kind == "store":
            outputs += names
    if instruction.opcode == "call":
        call = isa.call_parts(instruction)
        inputs += [scope(a.name) for a in call.arguments if isinstance(a, Symbol)]
        outputs += [scope(r.name) for r in call.returns if isinstance(r, Symbol)]
        if isinstance(call.target, Register):
            edges[scope(call.target.name)].add(_STEERS)
    if instruction.opcode == "brx":
        outputs.append(_STEERS)
    for name in [*inputs, _OBSERVED] if observes else inputs:
        edges[name].update(outputs)
    for operand in (instruction.guard, *instruction.operands):
        if operand and (operand is instruction.guard or isinstance(operand, Address)):
            sink = _ADDRESSES if isinstance(operand, Address) else _STEERS
            for leaf in leaves(operand):
                if isinstance(leaf, Register):
                    edges[scope(leaf.name)].add(sink)


def _instructions(nodes: Iterable[Node]) -> Iterable[Instruction]:
    for node in nodes:
        spliced = bool(node.targets) and node.instructions[-1].opcode == "call"
        yield from node.instructions[:-1] if spliced else node.instructions


def _watches(kernel: Kernel, instruction: Instruction, waiting: frozenset[str]) -> bool:
    if instruction.opcode == "call":
        return not waiting.isdisjoint(kernel.callees(instruction))
    return isa.observes_others(instruction)


def polling_loops(
    kernel: Kernel, graph: Graph, loops: list[Loop], waiting: frozenset[str]
) -> list[Loop]:
    """The loops whose exit depends on an atomic, volatile or acquiring read."""
    return [loop for loop in loops if _polls(kernel, graph.nodes, loop, waiting)]


def _polls(kernel: Kernel, nodes: list[Node], loop: Loop, waiting: frozenset[str]) -> bool:
    instructions = list(_instructions(nodes[loop.header : loop.latch]))
    if not any(_watches(kernel, instruction, waiting) for instruction in instructions):
        return False
    edges: dict[str, set[str]] = defaultdict(set)
    scope = " ".__add__
    for instruction in instructions:
        _link(edges, instruction, scope, _watches(kernel, instruction, waiting))
    undecided = {index for index in range(loop.header, loop.latch) if nodes[index].targets}
    while True:
        tainted = reachable([_OBSERVED], edges.__getitem__)
        steered = {
            index
            for index in undecided
            if any(scope(r.name) in tainted for r in isa.read(nodes[index].instructions[-1]))
        }
        if not steered:
            return False
        undecided -= steered
        for index in steered:
            between = _until_rejoined(nodes, index, loop)
            if between is None:
                return True
            # Whether these run at all depends on what was read, so their results do too.
            for instruction in _instructions(between):
                _link(edges, instruction, scope, observes=True)


def _until_rejoined(nodes: list[Node], branch: int, loop: Loop) -> list[Node] | None:
    """The nodes that only some of a branch's lanes run, or None if they can lead out of the loop."""
    between: list[Node] = []
    places, index = set[int](), branch
    while True:
        node = nodes[index]
        onward = {*node.targets, *(() if node.following is None else (node.following,))}
        if not all(loop.header <= place <= loop.latch for place in onward):
            return None
        places |= {place for place in onward if place > index}
        if len(places) <= 1 and not any(place <= index for place in onward):
            return between
        if not places:
            return None  # It is the end of an inner loop, whose own exit is somewhere before.
        places.remove(index := min(places))
        between.append(nodes[index])


def depends_on_atomics(kernel: Kernel) -> bool:
    """Whether a branch or an address depends on the result of an atomic operation."""
    if not any(instruction.opcode == "atom" for instruction in kernel.instructions):
        return False
    edges: dict[str, set[str]] = defaultdict(set)
    for name, routine in kernel.routines.items():
        scope = f"{name} ".__add__
        for instruction in routine.function.body.instructions:
            _link(edges, instruction, scope, instruction.opcode == "atom")
            for callee in kernel.callees(instruction) if instruction.opcode == "call" else ():
                if callee in kernel.routines:
                    _link_call(edges, isa.call_parts(instruction), name, kernel, callee)
    return not {_STEERS, _ADDRESSES}.isdisjoint(reachable([_OBSERVED], edges.__getitem__))


def _link_call(
    edges: dict[str, set[str]], call: isa.Call, caller: str, kernel: Kernel, callee: str
) -> None:
    function = kernel.routines[callee].function
    for actual, formal in zip(call.arguments, function.parameters, strict=False):
        if isinstance(actual, Symbol | Register):
            edges[f"{caller} {actual.name}"].add(f"{callee} {formal.name}")
    for actual, formal in zip(call.returns, function.returns, strict=False):
        if isinstance(actual, Symbol | Register):
            edges[f"{callee} {formal.name}"].add(f"{caller} {actual.name}")
