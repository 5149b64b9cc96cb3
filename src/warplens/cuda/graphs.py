"""Graphs of commands, and capturing them from streams."""

from __future__ import annotations

from dataclasses import dataclass, field

from warplens.cuda.commands import Command
from warplens.cuda.status import require
from warplens.cuda.streams import Stream


@dataclass(eq=False)
class Node:
    command: Command | Graph
    after: list[Node]
    handle: int = 0


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    handle: int = 0

    def add(self, command: Command | Graph, after: list[Node]) -> Node:
        self.nodes.append(node := Node(command, list(dict.fromkeys(after))))
        return node

    def in_order(self) -> list[Node]:
        """The nodes, each after those that it depends on, and otherwise as they were added."""
        placed: dict[Node, None] = {}
        pending = self.nodes
        while pending:
            for node in pending:
                if all(earlier in placed for earlier in node.after):
                    placed[node] = None
            blocked = [node for node in pending if node not in placed]
            require(len(blocked) < len(pending))
            pending = blocked
        return list(placed)

    def clone(self) -> tuple[Graph, dict[Node, Node]]:
        copies = {
            node: Node(
                node.command.clone()[0] if isinstance(node.command, Graph) else node.command, []
            )
            for node in self.nodes
        }
        for node, copy in copies.items():
            copy.after = [copies[earlier] for earlier in node.after]
        return Graph(list(copies.values())), copies


@dataclass(eq=False)
class Instance:
    """An executable graph. `copies` finds its node for a node of the graph that it was made from."""

    graph: Graph
    copies: dict[Node, Node]


@dataclass(eq=False)
class Capture:
    """`frontiers` has, for each stream that takes part, the nodes that its next one will follow."""

    graph: Graph
    origin: Stream
    number: int
    frontiers: dict[Stream, list[Node]]
    invalid: bool = False
