"""The variables that a release should carry, as far as they are known."""

from collections.abc import Mapping

from phasegate.blueprints.language.values import Late, Reference, Secret, fill
from phasegate.tasks.bootstrap.latch import Entry, Release, Wanted, short
from phasegate.tasks.bootstrap.notes import memory_of
from phasegate.tasks.run.step_run import KnownLater, Work
from phasegate.tasks.runtime.errors import Failure


def wanted(
    work: Work, name: str, inside: Mapping[str, str] | None, model: Release | None = None
) -> Wanted:
    """`inside` holds this stack's own attributes, or is None while they may still change.

    In a rollback the variables are the `model`'s, since the earlier blueprint is gone.
    """
    bootstrap = work.step.bootstrap.get(name)
    env = bootstrap.env if bootstrap else {}
    if model is None:
        return {key: _entry(work, name, key, value, inside) for key, value in env.items()}
    entries: dict[str, Entry | None] = {}
    for key, old in model.entries.items():
        entries[key] = Entry(old.kind, old.value, old.source)
        if isinstance(value := env.get(key), Late) and short(value) == old.source:
            try:
                entries[key] = _entry(work, name, key, value, inside)
            except Failure as error:
                work.warn(f"{key} keeps its earlier value, which may name something gone. {error}")
    return entries


def _entry(
    work: Work, name: str, key: str, value: str | Secret, inside: Mapping[str, str] | None
) -> Entry | None:
    if isinstance(value, Secret):
        return Entry("secret", value.secret, short(value.secret))
    try:
        text = fill(value, lambda reference: _look_up(work, reference, inside))
    except KnownLater:
        return None
    if work.run.secrets.found_in(text):
        raise Failure(
            f"{key} of {name} holds a secret, and a release is stored in the clear. "
            "Write it as {secret: REFERENCE}, which the instance reads for itself."
        )
    return Entry("value", text, short(value))


def _look_up(work: Work, reference: Reference, inside: Mapping[str, str] | None) -> str:
    if reference.step == work.name:
        if inside is None:
            raise KnownLater(str(reference))
        if (key := f"{reference.name}.{reference.attribute}") not in inside:
            raise Failure(f"{reference} has no value. Check whether a condition leaves it out.")
        return inside[key]
    source = work.run.works[reference.step]
    if work.run.restoring:
        return _restored(source, reference)
    if work.run.plan is not None and not _has_values(source):
        raise KnownLater(str(reference))
    return source.value_of(reference)


def _has_values(source: Work) -> bool:
    """Its old resources are gone as soon as its stack has changed, whatever its gates then say."""
    return source.ready.is_set() or (memory_of(source).changed and bool(source.outputs))


def _restored(source: Work, reference: Reference) -> str:
    """A step that made a resource anew is restored first. Any other gets its old outputs back."""
    before = source.record.before
    if before and not source.ready.is_set() and reference.output in before.outputs:
        return before.outputs[reference.output]
    if not source.outputs and (stack := source.look()):
        source.outputs = stack.outputs
    return source.value_of(reference)
