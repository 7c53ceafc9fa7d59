"""Sending messages through Apprise. Trouble with that is only a warning, and a short wait."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.notification import Notification
from phasegate.blueprints.problems import InputError
from phasegate.runtime import clock
from phasegate.runtime.threads import Future, in_background
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, Stopped
from phasegate.tasks.run.secrets import Secrets, read_variable

_SECONDS = 10.0
# Apprise's own names for how a message is shown, by the first of these that it is about.
_TONES = {"failed": "failure", "succeeded": "success", "started": "info"}


@dataclass(frozen=True)
class Message:
    # An ending can be several at once, such as `failed` and `rolled-back`.
    occasions: Collection[str]
    title: str
    body: str


def secrets_region(blueprint: Blueprint) -> str | None:
    """Where the caller reads the URLs. For a rehearsal's copy that is the recovery region."""
    return next((step.region for step in blueprint.steps.values() if step.stack), None)


class Notifier:
    """The URLs are read at once, so that a run which then loses AWS can still say so."""

    def __init__(
        self,
        entries: Sequence[Notification],
        secrets: Secrets,
        aws: Callable[[], Aws],
        warn: Callable[[str], None],
    ) -> None:
        self._secrets, self._warn = secrets, warn
        self._targets: list[tuple[Notification, str]] = []
        self._sending: list[tuple[Notification, Future[None]]] = []
        for entry in entries:
            try:
                # One in a variable needs no AWS, and so also serves when signing in has failed.
                is_variable = entry.url.source == "env"
                url = read_variable(entry.url) if is_variable else secrets.read(entry.url, aws())
            except (InputError, AwsError, Stopped) as error:
                warn(f"Nothing will be sent to {entry.url.secret}. {error}")
            else:
                secrets.hide(url)
                self._targets.append((entry, url))

    def send(self, message: Message) -> None:
        """Start sending it to each target that wants it."""
        title, body = map(self._secrets.scrub, (message.title, message.body))
        tone = next((_TONES[one] for one in _TONES if one in message.occasions), "warning")
        for entry, url in self._targets:
            if any(one in entry.events for one in message.occasions):
                sent = in_background("notify", partial(self._send, entry, url, title, body, tone))
                self._sending.append((entry, sent))

    def finish(self) -> None:
        """Wait for what is still on its way."""
        give_up_at = clock.monotonic() + _SECONDS
        for entry, sent in self._sending:
            if not sent.wait(max(0.0, give_up_at - clock.monotonic())):
                self._warn(f"A notification to {entry.url.secret} got no answer in time.")

    def _send(self, entry: Notification, url: str, title: str, body: str, tone: str) -> None:
        if trouble := _deliver(url, title, body, tone):
            self._warn(f"A notification to {entry.url.secret} was not sent: {trouble}.")


def _deliver(url: str, title: str, body: str, tone: str) -> str:
    """What went wrong, if anything. Apprise's own words could hold a part of the URL."""
    import apprise  # slow to import, and few runs need it

    logging.getLogger("apprise").disabled = True
    try:
        sender = apprise.Apprise()
        if not sender.add(url.strip()):
            return "it is not a URL that Apprise knows. A plain webhook begins with jsons://"
        kind, text = apprise.NotifyType(tone), apprise.NotifyFormat.TEXT
        is_sent = sender.notify(body, title, notify_type=kind, body_format=text)
    except Exception as error:
        return f"Apprise raised {type(error).__name__}"
    return "" if is_sent else "the service could not be reached, or refused it"
