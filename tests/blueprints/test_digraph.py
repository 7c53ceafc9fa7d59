"""The graph functions that the language and the scheduler share."""

from phasegate.blueprints.digraph import find_cycle, is_acyclic, reachable, reverse

CHAIN = {"web": ["api"], "api": ["db", "outside"], "db": []}
RING = {"a": ["b"], "b": ["c"], "c": ["a"]}


def test_reachable_holds_the_start_and_ends_in_a_cycle():
    assert reachable(CHAIN, ["api"]) == {"api", "db", "outside"}
    assert reachable(RING, ["b"]) == {"a", "b", "c"}


def test_reverse_keeps_only_the_graphs_own_nodes():
    assert reverse(CHAIN) == {"web": set(), "api": {"web"}, "db": {"api"}}


def test_a_cycle_follows_the_edges():
    assert find_cycle(RING) == ["a", "b", "c", "a"]
    assert is_acyclic(CHAIN) and not is_acyclic(RING)
