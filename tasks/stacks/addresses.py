"""New addresses for the stacks that a rollback restores.

If the run replaced a database, rolling it back makes a third one, with a third address. Restoring
a dependent's earlier parameters would point it at the first, which is gone. So it gets the present
address, and nothing else of the blueprint that failed.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from phasegate.blueprints.language.values import Late, Reference, fill, references
from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.outputs import referenced_ids, shown_outputs

# A shorter value, such as a version number, could be in a parameter by chance.
_SHORTEST_ADDRESS = len("10.0.0.1")


def record_superseded(step: StepRun) -> None:
    """Record a step's addresses just before a rollback that may change them."""
    if not step.record.superseded and (stack := step.stack.look()):
        step.record.superseded = shown_outputs(step, stack) | referenced_ids(step)


def readdressed(step: StepRun, desired: Desired, moved: Collection[str]) -> Desired:
    """The state, with the present addresses of the `moved` steps in its parameters and tags."""
    referred = (one.step for one in references([step.spec.parameters, step.spec.tags]))
    upstream = [
        step.peers[name] for name in sorted({*step.record.upstream, *referred}) if name in moved
    ]
    remade = {source.name: source for source in upstream if not source.record.created}
    moves = {old: new for source in remade.values() for old, new in _moves(source).items()}

    def present(name: str, written: object, earlier: str | None) -> str | None:
        fresh = _evaluated_afresh(step, name, written, earlier, remade)
        if fresh is not None:
            return fresh
        return _substitute(earlier, moves) if earlier else earlier

    parameters, tags = step.spec.parameters, step.spec.tags
    return replace(
        desired,
        parameters={
            key: present(key, parameters.get(key), old) for key, old in desired.parameters.items()
        },
        tags={key: present(key, tags.get(key), old) or old for key, old in desired.tags.items()},
    )


def _evaluated_afresh(
    step: StepRun, name: str, value: object, earlier: str | None, remade: Collection[str]
) -> str | None:
    """An expression with the present addresses, if that is what gave the old value."""
    if not (isinstance(value, Late) and any(one.step in remade for one in value.references)):
        return None
    try:
        if earlier is None or _may_have_given(step, value, earlier):
            return fill(value, partial(_after_rollback, step, remade))
    except (Failure, InputError) as error:
        step.log.warn(f"{name} may name something now gone. {error}")
    return None


def _key(reference: Reference) -> str:
    return reference.output or f"{reference.name}.id"


def _before_run(source: StepRun) -> dict[str, str]:
    before = source.record.before
    return before.outputs | before.ids if before else source.record.superseded


def _before_rollback(source: StepRun) -> dict[str, str]:
    return _before_run(source) | source.record.superseded


def _after_rollback(step: StepRun, remade: Collection[str], reference: Reference) -> str:
    """What a reference will come to once the rollback is over.

    A `remade` step has been restored already, so its present value holds. Any other is restored
    after its dependents, and will get back the value that it had before the run.
    """
    source = step.peers[reference.step]
    if source.record.created:
        raise Failure(f"{reference} is from a stack that the run created.")
    old = MASK if source.name in remade else _before_run(source).get(_key(reference), MASK)
    return source.lookup_live(reference) if MASK in old else old


def _may_have_given(step: StepRun, value: Late, earlier: str) -> bool:
    """Whether today's expression accounts for the earlier value, or that cannot be told."""
    sources = {one: step.peers[one.step] for one in value.references}
    # Someone may have set the parameter by hand to the address that the run made.
    for moment in (_before_run, _before_rollback):
        with suppress(KeyError, Failure, InputError):
            then = {one: _value_in(moment(source), source, one) for one, source in sources.items()}
            if any(MASK in old for old in then.values()) or value.fill(then.__getitem__) == earlier:
                return True
    return False


def _value_in(known: Mapping[str, str], source: StepRun, reference: Reference) -> str:
    if not (known or source.record.before):
        return source.lookup_live(reference)
    # An output that is not there did not exist. An id may only have gone unrecorded.
    return known[reference.output] if reference.output else known.get(_key(reference), MASK)


def _moves(source: StepRun) -> dict[str, str]:
    """Each address that no longer exists, with the one that has taken its place."""
    stack = source.stack.look() if source.stack.name else None
    now = stack.outputs | referenced_ids(source) if stack else {}
    return {
        old: now[key]
        for known in (_before_run(source), source.record.superseded)
        for key, old in known.items()
        if len(old) >= _SHORTEST_ADDRESS and MASK not in old and now.get(key, old) != old
    }


def _substitute(text: str, moves: Mapping[str, str]) -> str:
    if not moves:
        return text
    dead = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{dead})(?![^\W_])", lambda found: moves[found[0]], text)
