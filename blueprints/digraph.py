"""Directed graphs, each given as a mapping from a node to the nodes that it leads to."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Vertex = TypeVar("Vertex")


def reachable(graph: Mapping[Vertex, Collection[Vertex]], start: Iterable[Vertex]) -> set[Vertex]:
    """The start, and all that the graph leads to from there."""
    found = set(start)
    frontier = list(found)
    while frontier:
        fresh = set(graph.get(frontier.pop(), ())) - found
        found |= fresh
        frontier += fresh
    return found


def reverse(graph: Mapping[Vertex, Collection[Vertex]]) -> dict[Vertex, set[Vertex]]:
    """The graph with every edge turned round. An edge to a node that is not a key is dropped."""
    reversed_graph: dict[Vertex, set[Vertex]] = {node: set() for node in graph}
    for node, targets in graph.items():
        for target in targets:
            if target in graph:
                reversed_graph[target].add(node)
    return reversed_graph


def find_cycle(graph: Mapping[Vertex, Collection[Vertex]]) -> list[Vertex]:
    """Nodes that each lead to the next, ending with the first again. Empty if there is no cycle."""
    try:
        # Sorted, so that the same graph always gives the same cycle.
        TopologicalSorter({node: sorted(graph[node], key=str) for node in graph}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def is_acyclic(graph: Mapping[Vertex, Collection[Vertex]]) -> bool:
    return not find_cycle(graph)
