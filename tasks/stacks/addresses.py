"""A rollback makes a replaced resource yet again. Its dependents get the new address, and
nothing else of the blueprint that failed."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from phasegate.blueprints.language.values import Late, Reference, fill
from phasegate.blueprints.problems import InputError
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure

# A shorter value, such as a version number, could be in a parameter by chance.
_SHORTEST_ADDRESS = len("10.0.0.1")


def note_superseded(work: Work) -> None:
    """Call it before restoring a step whose addresses may change."""
    if not work.record.superseded and (stack := work.look()):
        work.record.superseded = work.shown_outputs(stack) | work.wanted_ids()


def readdressed(
    work: Work, parameters: Mapping[str, str | None], stale: Collection[str]
) -> dict[str, str | None]:
    """The earlier `parameters`, with the present addresses of the `stale` steps."""
    upstream = [work.run.works[name] for name in work.record.upstream if name in stale]
    remade = {source.name: source for source in upstream if not source.record.created}
    moves = {old: new for source in remade.values() for old, new in _moves(source).items()}
    found = {}
    for name, earlier in parameters.items():
        value, fresh = work.step.parameters.get(name), None
        if isinstance(value, Late) and any(one.step in remade for one in value.references):
            try:
                if earlier is None or _may_have_given(work, value, earlier):
                    fresh = fill(value, partial(_after_rollback, work, remade))
            except (Failure, InputError) as error:
                work.warn(f"{name} may name something now gone. {error}")
        found[name] = earlier and _substitute(earlier, moves) if fresh is None else fresh
    return found


def _key(reference: Reference) -> str:
    return reference.output or f"{reference.name}.id"


def _before_run(source: Work) -> dict[str, str]:
    before = source.record.before
    return before.outputs | before.ids if before else source.record.superseded


def _before_rollback(source: Work) -> dict[str, str]:
    return _before_run(source) | source.record.superseded


def _present(source: Work, reference: Reference) -> str:
    if not source.outputs and (stack := source.look()):
        source.outputs = stack.outputs
    return source.value_of(reference)


def _after_rollback(work: Work, remade: Collection[str], reference: Reference) -> str:
    """Other sources are restored after their dependents, so what they hold now will not last."""
    source = work.run.works[reference.step]
    if source.record.created:
        raise Failure(f"{reference} is from a stack that the run created.")
    old = MASK if source.name in remade else _before_run(source).get(_key(reference), MASK)
    return _present(source, reference) if MASK in old else old


def _may_have_given(work: Work, value: Late, earlier: str) -> bool:
    """Whether today's expression accounts for the earlier value, or that cannot be told."""

    sources = {one: work.run.works[one.step] for one in value.references}
    # Someone may have pointed it at the run's address by hand.
    for moment in (_before_run, _before_rollback):
        with suppress(KeyError, Failure, InputError):
            then = {one: _value_in(moment(source), source, one) for one, source in sources.items()}
            if any(MASK in old for old in then.values()) or value.fill(then.__getitem__) == earlier:
                return True
    return False


def _value_in(known: Mapping[str, str], source: Work, reference: Reference) -> str:
    if not (known or source.record.before):
        return _present(source, reference)
    # An output that is not there did not exist. An id may only have gone unrecorded.
    return known[reference.output] if reference.output else known.get(_key(reference), MASK)


def _moves(source: Work) -> dict[str, str]:
    """From each dead address to its successor."""
    stack = source.look() if source.step.stack else None
    now = stack.outputs | source.wanted_ids() if stack else {}
    return {
        old: now[key]
        for key, old in _before_run(source).items()
        if len(old) >= _SHORTEST_ADDRESS and MASK not in old and now.get(key, old) != old
    }


def _substitute(text: str, moves: Mapping[str, str]) -> str:
    if not moves:
        return text
    dead = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{dead})(?![^\W_])", lambda found: moves[found[0]], text)
