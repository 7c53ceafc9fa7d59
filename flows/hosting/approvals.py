"""Approvals as a Prefect pause.

Prefect gives a run one pause at a time, and its own wait neither obeys a stop nor says what was
approved. So the pause is kept here: its form lists every open question, and an answer names one.
It is always the top flow run that is paused, also for a question that a subflow asks.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.schemas.objects import TERMINAL_STATES, State, StateDetails, StateType

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.gates.base import Verdict
from phasegate.flows.hosting.approval_records import Answer, Asked, Records
from phasegate.flows.hosting.client import Api, ApiError, Json, this_flow_run
from phasegate.flows.hosting.pauses import is_paused_by_a_person
from phasegate.reports.markdown import escape
from phasegate.runtime import chance, clock
from phasegate.runtime.threads import new_lock
from phasegate.tasks.control.errors import Stopped
from phasegate.tasks.control.waits import poll_interval
from phasegate.tasks.run.host import HostedRun, Question, changed_facts

# Prefect fails a run whose pause expires. That must happen only if the run is dead.
_PAUSE_OUTLASTS = 600.0


@dataclass
class _Pause:
    key: str
    approvals: frozenset[str]
    has_form: bool = False

    def keyset(self) -> dict[str, str]:
        return {part: f"paused-{self.key}-{part}" for part in ("schema", "description", "response")}


class Approvals:
    """The approvals of one command. Each is asked from its step's thread."""

    def __init__(
        self, api: Api, flow_run: UUID, run: HostedRun, announce: Callable[..., None]
    ) -> None:
        self._api, self._flow_run, self._run, self._announce = api, flow_run, run, announce
        self._records = Records(api, flow_run)
        self._open: dict[str, Asked] = {}
        self._answered: set[str] = set()
        self._pause: _Pause | None = None
        self._asking, self._changing_state = new_lock(), new_lock()

    def ask(self, question: Question) -> Verdict:
        run, expires = self._run, clock.now() + question.timeout
        asked = Asked(
            id=f"{question.step}-{chance.token_hex(3)}".lower().replace("_", "-"),
            flow_run=str(self._flow_run),
            asked_in=str(this_flow_run()),
            blueprint=run.record.blueprint,
            environment=question.environment or run.environment,
            inputs=dict(run.inputs),
            step=question.step,
            text=question.text,
            expires=expires,
            facts=question.in_full(expires, question.facts()),
        )
        try:
            answer = self._await_answer(asked, question)
        finally:
            self._withdraw(asked)
        if answer.decision not in ("approve", "reject"):
            return Verdict("failed", f"nobody answered within {spoken(question.timeout)}")
        comment = f": {answer.comment}" if answer.comment else ""
        if answer.decision == "approve":
            return Verdict("passed", f"approved by {answer.by}{comment}", by=answer.by)
        return Verdict("failed", f"rejected by {answer.by}{comment}", by=answer.by)

    def close(self) -> None:
        """Wait for any request to change the flow run's state that is still on its way.

        Prefect lets a run go from Cancelled back to Running. A request that lifts a pause must
        therefore not arrive after the run's last state.
        """
        with self._changing_state:
            pass

    def _await_answer(self, asked: Asked, question: Question) -> Answer:
        began = clock.monotonic()
        while True:
            question.check_still_wanted()
            overdue = clock.monotonic() - began >= question.timeout
            try:
                if asked.id not in self._open:
                    self._post(asked)
                self._keep_facts(asked, question.in_full(asked.expires, question.facts()))
                self._keep_pause()
                if overdue:
                    return self._records.answer(asked.id, Answer(decision="expired"))
                if answer := self._records.answer_to(asked.id):
                    return answer
            except ApiError as error:
                # An outage is not a rejection, so it stops the run and rolls nothing back.
                if overdue or not error.transient:
                    raise Stopped(f"The approval cannot be asked in Prefect: {error}.") from None
            waited = clock.monotonic() - began
            left = spoken(question.timeout - waited)
            self._run.events.emit("progress", asked.step, f"approval {asked.id}: {left} left")
            self._run.stop.sleep(self._api.paced(min(3.0, max(1.0, poll_interval(waited)))))

    def _post(self, asked: Asked) -> None:
        self._records.post(asked)
        with self._asking:
            self._open[asked.id] = asked
        how = f"Answer with Resume on the run in Prefect, or with `phasegate approve {asked.id}`."
        self._run.events.emit("approval", asked.step, "\n  ".join([asked.text, *asked.facts, how]))
        details = {"approval": asked.id, "step": asked.step, "message": asked.text}
        self._announce("awaiting-approval", facts="\n".join(asked.facts), **details)

    def _keep_facts(self, asked: Asked, facts: list[str]) -> None:
        if facts != asked.facts:
            self._records.update_facts(asked.model_copy(update={"facts": facts}))
            self._run.events.emit("note", asked.step, changed_facts(asked.facts, facts))
            with self._asking:
                asked.facts = facts
                if self._pause:
                    self._pause.has_form = False

    def _withdraw(self, asked: Asked) -> None:
        with self._asking:
            self._open.pop(asked.id, None)
        with suppress(ApiError):
            self._records.answer(asked.id, Answer(decision="withdrawn"))
            self._records.remove(asked.id)
        with suppress(ApiError, Stopped):
            self._keep_pause()

    def _keep_pause(self) -> None:
        """Have the run paused for exactly the open questions."""
        with self._asking:
            flow_run = self._api.ask(lambda client: client.read_flow_run(self._flow_run))
            if is_paused_by_a_person(flow_run):
                return  # The form is offered once they have resumed the run.
            state = flow_run.state_type
            if state and state in TERMINAL_STATES:
                raise Stopped(f"The flow run is {state.value.lower()}, so nobody can approve it.")
            unanswered_ids = self._open.keys() - self._answered
            is_up_to_date = self._pause is not None and self._pause.approvals == unanswered_ids
            if state == StateType.PAUSED and not is_up_to_date:
                state = self._enter(State(type=StateType.RUNNING))
            if state == StateType.RUNNING:
                self._collect_form()
                self._answered |= set(filter(self._records.answer_to, self._open))
                if unanswered := sorted(self._open.keys() - self._answered):
                    self._begin_pause(unanswered)
            if self._pause and not self._pause.has_form:
                self._offer_form(self._pause)

    def _enter(self, state: State[None]) -> StateType | None:
        with self._changing_state:
            self._run.stop.check()  # a stopped run ends straight from its pause
            self._api.ask(lambda client: client.set_flow_run_state(self._flow_run, state))
        return self._api.state_of(self._flow_run)

    def _collect_form(self) -> None:
        if self._pause:
            form = self._records.read(self._pause.keyset()["response"])
            if isinstance(form, dict):
                by = form.get("by") or "a Prefect user"
                answer = Answer(decision=form["decision"], by=by, comment=form.get("comment"))
                self._records.answer(form["approval"], answer)
            self._pause = None

    def _begin_pause(self, approvals: list[str]) -> None:
        # Noted first, since a call that gets no answer may still have paused the run.
        pause = self._pause = _Pause(chance.token_hex(8), frozenset(approvals))
        ends = max(self._open[one].expires for one in approvals) + _PAUSE_OUTLASTS
        details = StateDetails(
            pause_key=pause.key,
            pause_timeout=datetime.fromtimestamp(ends, UTC),
            run_input_keyset=pause.keyset(),
        )
        message = f"Awaiting approval: {', '.join(approvals)}"
        self._enter(State(type=StateType.PAUSED, message=message, state_details=details))

    def _offer_form(self, pause: _Pause) -> None:
        listed = [asked for asked in self._open.values() if asked.id in pause.approvals]
        self._records.rewrite(pause.keyset()["description"], "\n\n".join(map(_markdown, listed)))
        self._records.write(pause.keyset()["schema"], _form(sorted(pause.approvals)))
        pause.has_form = True


def _markdown(asked: Asked) -> str:
    heading = f"**{escape(asked.text)}** (`{asked.id}`, step {escape(asked.step)})\n"
    return "\n".join([heading, *(f"- {escape(fact)}" for fact in asked.facts)])


def _form(approvals: list[str]) -> Json:
    """Prefect checks an answer against this, so one meant for an earlier question is refused."""
    only = {"default": approvals[0]} if len(approvals) == 1 else {}
    fields: dict[str, Json] = {
        "approval": {"enum": approvals, **only},
        "decision": {"enum": ["approve", "reject"]},
        "by": {"description": "Your name, for the record."},
        "comment": {},
    }
    return {
        "type": "object",
        "required": ["approval", "decision"],
        "properties": {
            name: {"type": "string", "title": name.capitalize(), "position": position, **field}
            for position, (name, field) in enumerate(fields.items())
        },
    }
