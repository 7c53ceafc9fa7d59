"""Questions and their answers, kept as inputs of the flow run.

A key can be written only once, so the first answer stands, and a timeout counts as one.
"""

import json
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, Field

from phasegate.flows.hosting.client import PAGE, Api, Json

_QUESTION = "phasegate-question-"
_ANSWER = "phasegate-answer-"
_FACTS = "phasegate-facts-"


class Asked(BaseModel):
    id: str
    # The command's flow run, which is paused, and the run or subflow whose gate asks.
    flow_run: str
    asked_in: str = ""
    blueprint: str
    environment: str = ""
    inputs: Json
    step: str
    text: str
    expires: float
    # What the approver should know, as of now.
    facts: list[str] = Field(default_factory=list)


class Answer(BaseModel):
    decision: Literal["approve", "reject", "expired", "withdrawn"]
    by: str = ""
    comment: str | None = ""


class Records:
    def __init__(self, api: Api, flow_run: UUID) -> None:
        self._api, self._flow_run = api, flow_run

    def write(self, key: str, value: object) -> bool:
        """Returns False if the key has been written already."""
        text = json.dumps(value)
        return self._api.add(lambda client: client.create_flow_run_input(self._flow_run, key, text))

    def read(self, key: str) -> object:
        return self._api.find(
            lambda client: json.loads(client.read_flow_run_input(self._flow_run, key))
        )

    def post(self, asked: Asked) -> None:
        self.write(_QUESTION + asked.id, asked.model_dump())

    def rewrite(self, key: str, value: object) -> None:
        self._api.find(lambda client: client.delete_flow_run_input(self._flow_run, key))
        self.write(key, value)

    def update_facts(self, asked: Asked) -> None:
        """They are kept apart, since a question that is gone for a moment counts as answered."""
        self.rewrite(_FACTS + asked.id, asked.facts)

    def with_latest_facts(self, asked: Asked) -> Asked:
        return asked.model_copy(update={"facts": self.read(_FACTS + asked.id) or asked.facts})

    def remove(self, approval: str) -> None:
        key = _QUESTION + approval
        self._api.ask(lambda client: client.delete_flow_run_input(self._flow_run, key))

    def questions(self) -> list[Asked]:
        found = self._api.ask(
            lambda client: client.filter_flow_run_input(self._flow_run, _QUESTION, PAGE, set())
        )
        return [Asked.model_validate_json(one.value) for one in found]

    def answer_to(self, approval: str) -> Answer | None:
        stored = self.read(_ANSWER + approval)
        return Answer.model_validate(stored) if stored else None

    def answer(self, approval: str, answer: Answer) -> Answer:
        """Store an answer, and return the one that stands. That is the first that was given."""
        if self.write(_ANSWER + approval, answer.model_dump()):
            return answer
        return self.answer_to(approval) or answer
