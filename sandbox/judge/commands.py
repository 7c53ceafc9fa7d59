"""A command as the judge sees it: what was asked for, what it stored, and what it reported."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.cfn.data import Json
from phasegate.blueprints.language.blueprint import Blueprint

Kind = Literal["deploy", "rollback", "destroy", "rehearse"]
_FINAL_STATES = ("succeeded", "failed", "rolled_back")


class StackPlace(NamedTuple):
    account: str
    region: str
    stack: str


class Promise(NamedTuple):
    """The fewest instances of a group that a plan says will serve."""

    forward: int
    any_way: int


@dataclass(eq=False)
class Command:
    name: str
    """The origin of its calls."""
    kind: Kind
    environment: str
    blueprint: Blueprint
    account: str
    region: str
    """The caller's own, like `account`. A step may name another."""
    consent: Sequence[str] = ()
    only: Sequence[str] = ()
    prune: bool = False
    force: bool = False
    is_undisturbed: bool = False
    """Whether it meets no fault, bad image, interruption or other command."""
    runs_actions: bool = False

    started: float = 0.0
    ended: float | None = None
    reported: str = ""
    """The state of its run, or else `refused`, `locked`, `killed`, `hung` or `crashed`."""
    message: str = ""

    run: str = ""
    """The id in the last run record that it stored."""
    states: list[str] = field(default_factory=list)
    """The state in each run record that it stored."""
    kept: set[StackPlace] = field(default_factory=set)
    """The stacks that its step records say it chose not to delete."""
    samples: dict[tuple[StackPlace, str], list[tuple[float, int]]] = field(default_factory=dict)
    """The times and counts of serving instances that it recorded, by stack and logical id."""
    work: dict[StackPlace, list[tuple[float, float]]] = field(default_factory=dict)
    """From when to when each step's record says that it went forward, and that it went back."""

    plan: dict[StackPlace, Json] = field(default_factory=dict)
    """What the plan of a deploy says of each stack."""
    promises: dict[tuple[str, str], Promise] = field(default_factory=dict)
    """By a stack's name and a group's logical id."""

    @cached_property
    def places(self) -> dict[str, StackPlace]:
        """The stack of each step that has one."""
        return {
            name: StackPlace(
                account_in(step.role_arn) or self.account, step.region or self.region, step.stack
            )
            for name, step in self.blueprint.steps.items()
            if step.stack
        }

    @cached_property
    def steps(self) -> dict[StackPlace, str]:
        return {place: name for name, place in self.places.items()}

    def chooses(self, step: str) -> bool:
        return step in (self.only or [step])

    @property
    def going_back(self) -> bool:
        return self.states[-1:] == ["rolling_back"]

    @property
    def has_deployed(self) -> bool:
        """Whether it is a deploy that got past its lock and its plan."""
        return self.kind == "deploy" and "running" in self.states

    @property
    def going_forward(self) -> bool:
        return self.kind == "deploy" and self.states[-1:] == ["running"]

    @property
    def finished(self) -> bool:
        """Whether it reported an end that leaves nothing to be resumed."""
        return self.reported in _FINAL_STATES

    def builds_on(self, dependent: StackPlace, upstream: StackPlace) -> bool:
        """Whether its blueprint has the one stack wait for the other."""
        return self.steps.get(upstream) in self.blueprint.upstream(self.steps[dependent])

    def read_plan(self, document: Json) -> None:
        """Take note of the plan that it showed, in the form of `plan --json`."""
        for step in document["steps"]:
            if document["command"] == "deploy":
                self.plan[StackPlace(step["account"], step["region"], step["stack"])] = step
            for group in step["capacity"]:
                ways = [group[way] for way in ("forward", "cloudformation_back", "back")]
                if None not in ways:
                    self.promises[step["stack"], group["group"]] = Promise(ways[0], min(ways))

    def read_record(self, key: str, data: bytes) -> None:
        """Take note of something that it stored. docs/operating.md has the journal's layout."""
        folders = key.split("/")
        if folders[-2] == "runs" and folders[-1] != "~format.json":
            run = json.loads(data)
            self.run = run["id"]
            self.states.append(run["state"])
        elif folders[-3] == "steps":
            self._read_step(json.loads(data))

    def _read_step(self, step: Json) -> None:
        place = StackPlace(step["account"], step["region"], step["stack"])
        if step["state"] == "kept":
            self.kept.add(place)
        ways = (step["started"], step["finished"]), (step["undo_started"], step["undo_finished"])
        self.work[place] = [way for way in ways if all(way)]
        for series in dict.fromkeys(one["series"] for one in step["samples"]):
            samples = [
                (s["time"], int(s["value"])) for s in step["samples"] if s["series"] == series
            ]
            self.samples[place, series.removeprefix("serving ")] = samples
