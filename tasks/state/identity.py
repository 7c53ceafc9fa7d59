"""Which recorded environment a blueprint and its inputs stand for. Pure.

Taking one environment for another is the dangerous mistake: a rollback would undo the other's
deploy, and a prune would delete its stacks. Taking it for a new one only hides its history. So
wherever the evidence leaves a doubt, the answer is a new environment.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.language.expressions import as_text
from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.layout import scope_of
from phasegate.tasks.state.records import Identity


@dataclass(frozen=True)
class Claim:
    """What today's blueprint says of the environment that is meant."""

    identity: Identity
    # All of its inputs, and not only those that name stacks.
    inputs: Mapping[str, Any]
    # The places of its stacks, and those of them that have their default names.
    named: frozenset[str]
    named_by_default: frozenset[str]
    # The blueprint's file with its folder's name, and a digest of its whole path.
    file: str
    path: str
    renamed_from: str | None = None
    # The names under `environments`.
    declared: tuple[str, ...] = ()
    # The caller's own, and those of its stacks.
    accounts: tuple[str, ...] = ()

    @property
    def blueprints(self) -> list[str]:
        return [self.identity.blueprint, *filter(None, [self.renamed_from])]


def recognise(claim: Claim, records: Iterable[EnvironmentRecord]) -> EnvironmentRecord | None:
    """`records` are those of the environments that have used any of the claim's stacks."""
    possible = [one for one in records if not _is_sibling(claim, one)]
    if same := [one for one in possible if has_same_identity(claim, one)]:
        return max(same, key=lambda one: (len(claim.named & {*one.named}), one.current))
    # The blueprint, the environment or an input has been renamed, and the stacks are the same.
    if renamed := [one for one in possible if claim.named == {*one.named}]:
        return max(renamed, key=lambda one: one.current)
    # A step that came or went has changed which inputs name stacks.
    grown = [one for one in possible if _has_grown_or_shrunk(claim, one)]
    return grown[0] if len(grown) == 1 else None


def has_same_identity(claim: Claim, record: EnvironmentRecord) -> bool:
    ours, theirs = claim.identity, record.identity
    has_same_caller = (ours.account, ours.region) == (theirs.account, theirs.region)
    if not (
        _is_same_blueprint(claim, record) and has_same_caller and _is_called_the_same(ours, theirs)
    ):
        return False
    only_ours, only_theirs = claim.named - {*record.named}, {*record.named} - claim.named
    if claim.path == record.path or not (only_ours and only_theirs):
        return True
    # Each has stacks of its own. That is one blueprint which has moved and been edited, or else
    # two of one name, such as prod.yaml and staging.yaml, or us.yaml and eu.yaml.
    if ours.label and claim.file == record.file:
        return True
    is_in_same_region = _share_a_region(only_ours, only_theirs)
    return is_in_same_region and bool(ours.label or only_theirs <= {*record.named_by_default})


def is_successor(claim: Claim, record: EnvironmentRecord) -> bool:
    """Whether it is that environment with every stack changed, so that no stack leads to it.

    A file that a script rewrites for each environment looks the same. So the blueprint must tell
    its environments apart itself, or else its stacks must have default names in the same region.
    """
    if not (claim.file == record.file and _is_same_caller(claim.identity, record.identity)):
        return False
    if not _is_called_the_same(claim.identity, record.identity):
        return False
    is_in_same_region = _share_a_region(claim.named, record.named)
    has_default_names = record.named == record.named_by_default
    return bool(claim.identity.label) or (has_default_names and is_in_same_region)


def _share_a_region(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    return not {*map(scope_of, ours)}.isdisjoint(map(scope_of, theirs))


def _is_called_the_same(ours: Identity, theirs: Identity) -> bool:
    """A blueprint may go over from telling its environments apart by an input to naming them."""
    if bool(ours.name) != bool(theirs.name):
        return ours.values == theirs.values
    return (ours.name, ours.inputs) == (theirs.name, theirs.inputs)


def _is_same_caller(ours: Identity, theirs: Identity) -> bool:
    callers = (ours.account, theirs.account), (ours.region, theirs.region)
    return not any(one and other and one != other for one, other in callers)


def differs_in_inputs(identity: Identity, others: Mapping[str, Any]) -> bool:
    """Whether an input that names stacks has another value among `others`."""
    return any(
        name in others and as_text(others[name]) != value for name, value in identity.inputs.items()
    )


def _is_same_blueprint(claim: Claim, record: EnvironmentRecord) -> bool:
    return not {record.identity.blueprint, *record.former_names}.isdisjoint(claim.blueprints)


def _is_sibling(claim: Claim, record: EnvironmentRecord) -> bool:
    """Whether the blueprint itself lists it as another environment."""
    name = record.identity.name
    return name != claim.identity.name and name in claim.declared


def _has_grown_or_shrunk(claim: Claim, record: EnvironmentRecord) -> bool:
    ours, theirs = claim.identity, record.identity
    return (
        _is_same_blueprint(claim, record)
        and (ours.name == theirs.name or _is_called_the_same(ours, theirs))
        and (claim.named <= {*record.named} or claim.named >= {*record.named})
        and _is_same_caller(ours, theirs)
        and not differs_in_inputs(ours, record.last_inputs)
        and not differs_in_inputs(theirs, claim.inputs)
    )
