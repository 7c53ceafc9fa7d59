"""Questions and their answers, kept as inputs of the flow run.

A key can be written only once, so the first answer stands, and a timeout counts as one.
"""

import json
from typing import Literal

from pydantic import BaseModel

from phasegate.flows.hosting.client import Api, ApiError, Json

_QUESTION = "phasegate-question-"
_ANSWER = "phasegate-answer-"


class Asked(BaseModel):
    id: str
    # The command's flow run, which is paused, and the run or subflow whose gate asks.
    flow_run: str
    asked_in: str = ""
    blueprint: str
    inputs: Json
    step: str
    text: str
    expires: float


class Answer(BaseModel):
    decision: Literal["approve", "reject", "expired", "withdrawn"]
    by: str = ""
    comment: str | None = ""


class Records:
    def __init__(self, api: Api, flow_run: str) -> None:
        self._api, self._path = api, f"/flow_runs/{flow_run}/input"

    def write(self, key: str, value: object) -> bool:
        """Returns False if the key has been written already."""
        try:
            self._api.call("POST", self._path, {"key": key, "value": json.dumps(value)})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def read(self, key: str) -> object:
        return self._api.find(f"{self._path}/{key}")

    def post(self, asked: Asked) -> None:
        self.write(_QUESTION + asked.id, asked.model_dump())

    def remove(self, approval: str) -> None:
        self._api.call("DELETE", f"{self._path}/{_QUESTION}{approval}")

    def questions(self) -> list[Asked]:
        found = self._api.call("POST", f"{self._path}/filter", {"prefix": _QUESTION, "limit": 200})
        return [Asked.model_validate_json(one["value"]) for one in found]

    def answer_to(self, approval: str) -> Answer | None:
        stored = self.read(_ANSWER + approval)
        return Answer.model_validate(stored) if stored else None

    def answer(self, approval: str, answer: Answer) -> Answer:
        """Store an answer, and return the one that stands. That is the first that was given."""
        if self.write(_ANSWER + approval, answer.model_dump()):
            return answer
        return self.answer_to(approval) or answer
