"""Telling people about a run of any kind, as the blueprint's `notify` asks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.reports import messages
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.events import Event
from phasegate.tasks.control.waits import Stop, tidying_up
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.run.notifier import Message, Notifier, secrets_region
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.run.verdict import describe
from phasegate.tasks.state.notes import REHEARSAL_NOTES
from phasegate.tasks.state.records import RunRecord


def closing_events(record: RunRecord, command: str) -> list[str]:
    events = ["succeeded" if record.went_well(command) else "failed"]
    if record.unfinished:
        events = ["stopped"]
    if record.state == "rolled_back":
        events.append("rolled-back")
    notes = REHEARSAL_NOTES.read(record)
    if notes.rto_missed:
        events.append("rto-missed")
    if notes.rpo_missed:
        events.append("rpo-missed")
    return events


@contextmanager
def notifying(run: Run, command: str) -> Iterator[None]:
    """Around the work of a run, up to the recording of its end."""
    blueprint, record = run.blueprint, run.record
    warn = partial(run.events.emit, "warning", "")
    if blueprint.notify and run.options.sandboxed:
        warn("Skipped in the sandbox: notifications")
    if not blueprint.notify or run.options.sandboxed:
        yield
        return
    aws = partial(run.cloud.at, secrets_region(blueprint))
    notifier = Notifier(blueprint.notify, run.secrets, aws, warn)
    # A rollback is given few inputs, and is about those of the deploy that it undoes.
    inputs = record.inputs if command == "rollback" else run.shown_inputs
    about_run = partial(messages.about_run, record, command, inputs)

    def hear(event: Event) -> None:
        if event.kind == "approval":
            text = f"{event.step}: {event.text}"
            notifier.send(about_run(["awaiting-approval"], "awaits approval", text))

    notifier.send(about_run(["started"], "started", ""))
    run.events.listeners.append(hear)
    try:
        yield
        notifier.send(about_run(closing_events(record, command), *messages.ending(record)))
    except Exception as error:
        notifier.send(about_run(["failed"], "failed", describe(error)))
        raise
    finally:
        run.events.listeners.remove(hear)
        notifier.finish()
        with suppress(Stopped):
            run.save()  # With any warning of a message that was not sent.


@contextmanager
def notifying_of_promotion(promotion: Promotion, command: str) -> Iterator[None]:
    """Its approvals and its end, as the wave that is under way asks. Each deploy tells its own."""
    record, notifiers = promotion.record, []

    def send(occasions: list[str], what: str, cause: str) -> None:
        blueprints = [promotion.release.blueprints[name] for name in promotion.wave]
        message = messages.about_run(record, command, record.inputs, occasions, what, cause)
        # Environments that name the same URLs get one message between them.
        for one in {repr(one.notify): one for one in blueprints if one.notify}.values():
            aws = partial(promotion.home.cloud.at, secrets_region(one))
            warn = partial(promotion.tell, "", is_warning=True)
            notifiers.append(notifier := Notifier(one.notify, promotion.secrets, aws, warn))
            notifier.send(message)

    def hear(event: Event) -> None:
        if event.kind == "approval":
            send(["awaiting-approval"], "awaits approval", f"{event.step}: {event.text}")

    if promotion.options.sandboxed:
        yield
        return
    promotion.events.listeners.append(hear)
    try:
        yield
        with tidying_up():
            send(closing_events(record, command), *messages.ending(record))
    except Exception as error:
        with tidying_up():
            send(["failed"], "failed", describe(error))
        raise
    finally:
        promotion.events.listeners.remove(hear)
        for notifier in notifiers:
            notifier.finish()


def notify_without_run(blueprint: Blueprint, message: Message, warn: Callable[[str], None]) -> None:
    """For what has no record: a triggered run that was refused, or a drift check."""
    region = secrets_region(blueprint)
    notifier = Notifier(blueprint.notify, Secrets(), lambda: Cloud(None, Stop()).at(region), warn)
    notifier.send(message)
    notifier.finish()
