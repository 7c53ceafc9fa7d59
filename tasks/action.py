"""The task that runs an action, or undoes one. Each is written down before it begins."""

from collections.abc import Mapping, Sequence

from prefect import task

from phasegate.blueprints.language.action import Action
from phasegate.blueprints.language.values import Secret, fill
from phasegate.tasks.actions.entries import (
    Attempt,
    Entry,
    blocking_attempt,
    short,
    standing,
    token_of,
)
from phasegate.tasks.actions.ledger import Ledger, scope_of
from phasegate.tasks.actions.plan import doubt, entries_of, interruption, with_value
from phasegate.tasks.actions.program import Killed, run_program
from phasegate.tasks.actions.undoing import entry_of, to_undo
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.control.waits import tidying_up
from phasegate.tasks.run.programs import variables_for
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.notes import ACTION_NOTES, ActionNote

_TO_RECORD_THE_END = 30.0


def run_actions(step: StepRun) -> None:
    for index, (title, action) in enumerate(step.blueprint.actions(step.name)):
        if step.options.skips_actions:
            step.log.warn(f"Skipped in the sandbox: {title}")
        else:
            step.halt.check()
            _run_unless_done(step, index, title, fill(action, step.lookup))


def _run_unless_done(step: StepRun, index: int, title: str, action: Action) -> None:
    ledger, scope, run = Ledger(step), scope_of(step), step.journal.run_id
    entries, token = ledger.bearing_on(scope), token_of(action, run)
    state = standing(token, scope, entries_of(step, index, entries.values()))
    variables, shown = _variables(step, action.env), with_value(step, title, action)
    blank = Entry(scope=scope, action=short(title))
    if attempt := blocking_attempt(entries.values()):
        raise Stopped(interruption(step, attempt))
    if state == "in doubt" and not action.idempotent:
        raise Stopped(doubt(step, shown))
    if state == "done":
        step.log.info(f"{shown} has run already.")
        # It may have been this run's, which was interrupted before it saw the end.
        for note in ACTION_NOTES.read(step.record):
            if note.token == token and note.path == ledger.path(blank):
                _note_success(step, note, action)
        return
    entry = entries.get(path := ledger.path(blank), blank)
    entry.attempt = Attempt(token=token, run=run, title=shown, idempotent=action.idempotent)
    note = _note_of(step, path, entry.attempt, action)
    _save(step, note)
    with step.journal.span("action", shown) as span:
        span.output = step.task(shown, act, step, note, entry, action.command, variables)
    _note_success(step, note, action)


def _note_success(step: StepRun, note: ActionNote, action: Action) -> None:
    # One that every deploy runs, and none undoes, must not hide an earlier run from a rollback.
    step.record.has_acted |= bool(note.undo) or action.once_per is not None
    _save(step, note.model_copy(update={"stands": True}))


def undo_actions(step: StepRun) -> None:
    for note in [] if step.options.skips_actions else to_undo(step):
        if not (entry := entry_of(step, note)):
            raise Stopped(f"The SSM parameter {note.path} is not to be seen any more.")
        variables, title = _variables(step, note.env), f"undo {note.title}"
        entry.attempt = Attempt(
            token=note.token,
            run=step.journal.run_id,
            title=title,
            is_undo=True,
            idempotent=note.idempotent,
        )
        step.task(title, act, step, note, entry, note.undo, variables)
        _save(step, note.model_copy(update={"stands": False}))


@task(name="phasegate-action")
def act(
    step: StepRun,
    note: ActionNote,
    entry: Entry,
    command: Sequence[str],
    variables: Mapping[str, str],
) -> str:
    """Run a program once. Unless it ends by itself, the entry's attempt stays to say so."""
    assert entry.attempt
    title = entry.attempt.title
    _record(step, note.path, entry, f"{title} was not started")
    step.log.info(f"Running {title}.")
    failure, last_lines = None, ""
    try:
        last_lines = run_program(step, title, command, variables, note.timeout, note.grace)
    except Killed:
        raise
    except Failure as error:
        failure = error
    entry.end_attempt(has_succeeded=failure is None)
    with tidying_up(_TO_RECORD_THE_END):
        _record(step, note.path, entry, str(failure or f"{title} has succeeded"))
    if failure:
        raise failure
    return last_lines


def _record(step: StepRun, path: str, entry: Entry, outcome: str) -> None:
    """A refusal says nothing against the release, so it stops the run and rolls nothing back."""
    try:
        Ledger(step).write(path, entry)
    except AwsError as error:
        raise Stopped(f"{outcome}. The SSM parameter {path} cannot be written: {error}") from None


def _variables(step: StepRun, env: Mapping[str, str | Secret]) -> dict[str, str]:
    own = {}
    for name, value in env.items():
        own[name] = step.secrets.read(value, step.aws) if isinstance(value, Secret) else value
        for line in own[name].splitlines() if isinstance(value, Secret) else ():
            step.secrets.hide(line.strip())  # Output is masked a line at a time.
    return variables_for(step, own)


def _note_of(step: StepRun, path: str, attempt: Attempt, action: Action) -> ActionNote:
    """A rollback runs the `undo` as it is filled in now, whatever the blueprint says by then."""
    note = ActionNote(
        path=path,
        token=attempt.token,
        title=attempt.title,
        place=f"{step.aws.account}/{step.aws.region}",
        idempotent=action.idempotent,
        timeout=action.timeout.total_seconds(),
        grace=action.grace.total_seconds(),
    )
    texts = [*(action.undo or ()), *(one for one in action.env.values() if isinstance(one, str))]
    if action.undo and step.secrets.scrub_values(texts) != texts:
        step.log.warn(
            f"{note.title} cannot be undone, since its `undo` or `env` spells out a secret, which "
            "is never recorded. Pass that as {secret: …} in `env`."
        )
    elif action.undo:
        note.undo, note.env = action.undo, dict(action.env)
    return note


def _save(step: StepRun, note: ActionNote) -> None:
    notes = {(one.path, one.token): one for one in ACTION_NOTES.read(step.record)}
    notes[note.path, note.token] = note
    with tidying_up():
        step.journal.save_notes(ACTION_NOTES, list(notes.values()))
