"""Joins separately compiled modules into one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from warplens.ptx.syntax import (
    Body,
    Function,
    Location,
    Module,
    PtxError,
    Symbol,
    Variable,
    rename,
)

T = TypeVar("T", Function, Variable)


def link(modules: Sequence[Module]) -> Module:
    """A symbol that no module defines stays a declaration, and is an error only if it is used."""
    if len(modules) == 1:
        return modules[0]
    functions: dict[str, Function] = {}
    variables: dict[str, Variable] = {}
    aliases: dict[str, str] = {}
    files: dict[str, int] = {}
    taken = {name for module in modules for name, item in _items(module) if item.linkage}
    for number, module in enumerate(modules):
        # A private name keeps its spelling if it can, since the host refers to kernels by it.
        private = [name for name, item in _items(module) if not item.linkage]
        names = {name: f"{name}$m{number}" for name in private if name in taken}
        taken.update(private)
        numbers = {i: files.setdefault(path, len(files) + 1) for i, path in module.files.items()}

        def new_name(name: str, names: dict[str, str] = names) -> str:
            return names.get(name, name)

        for function in module.functions.values():
            load = (
                partial(_moved_body, function, new_name, numbers) if function.is_defined else None
            )
            _add(functions, replace(function, name=new_name(function.name), load_body=load))
        for variable in module.variables.values():
            _add(variables, _moved_variable(variable, new_name))
        aliases.update({new_name(a): new_name(name) for a, name in module.aliases.items()})
    newest = max(modules, key=lambda module: module.capability)
    return replace(
        newest,
        variables=variables,
        functions=functions,
        aliases=aliases,
        files={number: path for path, number in files.items()},
        sections=(),
    )


def _items(module: Module) -> list[tuple[str, Function | Variable]]:
    return [*module.functions.items(), *module.variables.items()]


def _strength(item: Function | Variable) -> int:
    if item.linkage == "extern" or (isinstance(item, Function) and not item.is_defined):
        return 0
    return 1 if item.linkage in ("weak", "common") else 2


def _add(table: dict[str, T], item: T) -> None:
    old = table.get(item.name)
    if old and _strength(old) == _strength(item) == 2:
        raise PtxError(f"{item.name} is defined in two modules")
    if old is None or _strength(item) > _strength(old):
        table[item.name] = item


def _moved_variable(variable: Variable, new_name: Callable[[str], str]) -> Variable:
    initial = variable.initial and tuple(
        replace(value, name=new_name(value.name)) if isinstance(value, Symbol) else value
        for value in variable.initial
    )
    return replace(variable, name=new_name(variable.name), initial=initial)


def _moved_body(function: Function, new_name: Callable[[str], str], files: dict[int, int]) -> Body:
    def moved(location: Location | None) -> Location | None:
        if location is None:
            return None
        return replace(
            location, file=files.get(location.file, 0), inlined_at=moved(location.inlined_at)
        )

    body = function.body
    own = {variable.name for variable in (*body.variables, *function.parameters, *function.returns)}

    def outer_name(name: str) -> str:
        return name if name in own else new_name(name)

    instructions = tuple(
        replace(
            instruction,
            operands=tuple(rename(operand, outer_name) for operand in instruction.operands),
            location=moved(instruction.location),
        )
        for instruction in body.instructions
    )
    return replace(body, instructions=instructions)
