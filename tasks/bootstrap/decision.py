"""Looking at a stack to choose each resource's generation. It leaves nothing changed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.blueprints.cfn.intrinsics import UNKNOWN, Evaluator, IntrinsicError
from phasegate.blueprints.cfn.template import Template, parse_template, referenced_names
from phasegate.blueprints.language.values import Reference, references
from phasegate.tasks.bootstrap.generations import (
    NO_GENERATION,
    Stamp,
    awaited_inside,
    can_pin,
    is_group,
    is_replaceable,
    relaunches,
    stamped,
    stamped_resources,
    user_data,
)
from phasegate.tasks.bootstrap.latch_store import Store, new_generation
from phasegate.tasks.bootstrap.notes import memory_of, notes_of
from phasegate.tasks.bootstrap.variables import wanted
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.change_sets import StackMoved, discard, propose
from phasegate.tasks.stacks.converge import is_unchanged
from phasegate.tasks.stacks.desired import Desired, from_ssm, no_echo, omitted_parameters
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.stacks.facts import Stack, next_move


@dataclass(frozen=True)
class Decision:
    desired: Desired
    # Less the resources that a condition leaves out.
    stamps: dict[str, Stamp]
    # The resources that the change touches, or None for all.
    touched: set[str] | None = None
    # Those of them that are made anew.
    renewing: set[str] = field(default_factory=set)


def deployed_template(work: Work, stack: Stack) -> Template:
    returned = work.stacks.template(stack)
    text = work.run.journal.restore_spelling(work.record.place, returned.text)
    return returned if text == returned.text else parse_template(text, returned.file)


def decide(work: Work, desired: Desired, stack: Stack | None, store: Store) -> Decision:
    template = desired.template
    evaluator = Evaluator(template, desired.values(stack), pseudo=_pseudo(work))
    names = stamped_resources(template)
    absent = []
    with suppress(IntrinsicError):
        absent = [name for name in names if evaluator.exists(name) is False]
    unused = dict.fromkeys(map(generation_parameter, absent), NO_GENERATION)
    desired = replace(desired, parameters={**desired.parameters, **unused})
    names = [name for name in names if name not in absent]
    if stack and stack.deployed:
        return _Update(work, desired, stack, store, names).decide()
    stamps = {
        name: Stamp(name, is_group(template, name), new_generation(), opens=True, launches=True)
        for name in names
    }
    return Decision(stamped(desired, None, stamps.values()), stamps, None, set(template.resources))


def _pseudo(work: Work) -> dict[str, str]:
    return {
        "AWS::Region": work.aws.region,
        "AWS::AccountId": work.aws.account,
        "AWS::Partition": work.aws.partition,
        "AWS::StackName": work.step.stack,
    }


class _Update:
    def __init__(
        self, work: Work, desired: Desired, stack: Stack, store: Store, names: list[str]
    ) -> None:
        self._work, self._desired, self._stack, self._store = work, desired, stack, store
        self._template, self._deployed = desired.template, deployed_template(work, stack)
        self._restoring, self._planning = work.run.restoring, work.run.plan is None
        self._kept = {name: self._as_it_is(name) for name in names}
        self._changes = self._ask_what_changes()
        self._renewing = {
            name for name, one in self._changes.items() if one.action in ("add", "replace")
        }

    def decide(self) -> Decision:
        # Replacing one instance can put another that uses its address out of date.
        stamps: dict[str, Stamp] = {}
        known = None
        while known != self._renewing:
            known = set(self._renewing)
            stamps = {name: self._stamp(kept) for name, kept in self._kept.items()}
            self._renewing |= {n for n, one in stamps.items() if one.launches and not one.is_group}
        for stamp in stamps.values():
            self._check_is_not_restarted(stamp)
        touched = {*self._changes, *(name for name, one in stamps.items() if one.launches)}
        desired = stamped(self._desired, self._deployed, stamps.values())
        return Decision(desired, stamps, touched, self._renewing)

    def _as_it_is(self, name: str) -> Stamp:
        parameter, group = generation_parameter(name), is_group(self._template, name)
        current, model = self._stack.parameters.get(parameter, NO_GENERATION), ""
        if self._restoring:
            model = self._desired.parameters.get(parameter) or current
        is_live = not group and name in self._deployed.resources
        pinned = is_live and can_pin(self._template, self._deployed, name)
        stamp = Stamp(name, group, current, current, pinned=pinned, model=model)
        return replace(stamp, generation=self._earlier(stamp)) if model and group else stamp

    def _earlier(self, stamp: Stamp) -> str:
        """What a rollback leads to: the earlier generation, unless it has made one of its own."""
        noted = notes_of(self._work).get(stamp.name, {})
        is_own = noted.get("model") == stamp.model and noted.get("generation") == stamp.previous
        return stamp.previous if is_own else stamp.model

    def _ask_what_changes(self) -> dict[str, Change]:
        """Only CloudFormation knows what an update replaces, so it is asked before any stamp."""
        work, stack = self._work, self._stack
        probe = stamped(self._desired, self._deployed, self._kept.values())
        if self._planning:
            kept, _ = omitted_parameters(probe.template, probe.parameters, stack, self._deployed)
            probe = replace(probe, parameters={**probe.parameters, **dict.fromkeys(kept)})
        self._probe = probe
        if next_move(stack) != "update" or is_unchanged(work, probe, stack):
            return {}
        try:
            change_set = propose(work, probe, stack)
        except (Failure, StackMoved):
            if self._planning:
                return {}  # The plan's own change set meets the same trouble, and explains it.
            raise
        if change_set is None:
            return {}
        discard(work, change_set.id)
        return {change.resource: change for change in change_set.changes}

    def _stamp(self, kept: Stamp) -> Stamp:
        name, template = kept.name, self._template
        is_new = name in self._renewing or name not in self._deployed.resources
        generation = self._earlier(kept) if self._restoring else kept.generation
        release = self._store.get(name, generation)
        outdated, unknown = self._compare(kept, generation) if release.state == "open" else ((), ())
        stamp = replace(kept, outdated=outdated, unknown=unknown)
        if kept.is_group:
            differs = kept.previous == NO_GENERATION or is_new or self._relaunches(name)
            launches = differs or bool(outdated)
        else:
            old_scripts = user_data(template, name) != user_data(self._deployed, name)
            differs = old_scripts or generation != kept.previous
            # Taking the launch template away replaces an instance just as well.
            can_replace = is_replaceable(template, name) or (
                self._restoring and differs and is_replaceable(self._deployed, name)
            )
            launches = is_new or (can_replace and (differs or bool(outdated)))
            in_doubt = name in self._changes and self._changes[name].action == "may replace"
            if not launches:
                stamp = replace(stamp, has_old_scripts=old_scripts, in_doubt=in_doubt)
        if not launches:
            return replace(stamp, opens=release.state != "open" and generation != NO_GENERATION)
        stamp = replace(stamp, launches=True, pinned=False)
        # An earlier generation's open gate will do, unless its instances must wait or be renewed.
        must_wait = not self._renewing.isdisjoint(awaited_inside(template, name))
        must_renew = outdated and (kept.is_group or generation == kept.previous)
        if self._restoring and not (must_wait or must_renew):
            is_gated = generation != NO_GENERATION
            return replace(stamp, generation=generation, opens=is_gated and release.state != "open")
        return replace(stamp, generation=new_generation(), opens=True)

    def _relaunches(self, name: str) -> bool:
        stack, deployed = self._stack, self._deployed
        hidden = dict.fromkeys(no_echo(deployed) | from_ssm(deployed), UNKNOWN)
        pseudo: dict[str, Any] = _pseudo(self._work)
        old = (deployed, stack.parameters | hidden | pseudo)
        new = (self._probe.template, self._probe.values(stack) | pseudo)
        return relaunches(name, self._changes, old, new)

    def _compare(self, kept: Stamp, generation: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The variables that differ from what its instances hold or will, and those that may."""
        work, name = self._work, kept.name
        release = self._store.get(name, generation)
        values = wanted(work, name, None, self._store.model(kept))
        unknown = {key for key, value in values.items() if value is None}
        env = work.step.bootstrap[name].env if unknown else {}
        moving = {key for key in unknown if any(map(self._will_move, references(env[key])))}
        planned = memory_of(work).planned.get(name)
        if planned and planned.previous == generation and not self._restoring:
            moving |= unknown & set(planned.outdated)
        at_rest = {
            key
            for key in unknown
            if all(one.step == work.name for one in references(env[key]))
            and all(one.name not in self._changes for one in references(env[key]))
        }
        outdated = release.outdated(values) | moving
        outdated |= {key for key in at_rest & release.entries.keys() if release.entries[key].held}
        return tuple(sorted(outdated)), tuple(sorted(unknown - outdated - at_rest))

    def _will_move(self, reference: Reference) -> bool:
        """Whether the value comes from a resource that is certain to be made anew."""
        work = self._work
        if reference.step == work.name:
            return reference.name in self._renewing
        source, plan = work.run.works[reference.step], work.run.plan
        if self._restoring:
            return False
        if plan:
            changes = plan.steps[reference.step].changes
            renewing = {one.resource for one in changes if one.action in ("add", "replace")}
        elif (stack := source.look()) and stack.deployed:
            renewing = memory_of(source).renewing
        else:
            return True
        output = work.run.blueprint.templates[reference.step].outputs.get(reference.name)
        used = referenced_names(output) if reference.kind == "outputs" else [reference.name]
        return not renewing.isdisjoint(used)

    def _check_is_not_restarted(self, stamp: Stamp) -> None:
        if stamp.has_old_scripts and not stamp.pinned and not self._restoring:
            raise Failure(
                f"{stamp.name} is not being replaced, and its present UserData uses something that "
                "has left the template. New UserData would restart it and still not be run. Put "
                "that back, or set `on_change: replace` in its bootstrap."
            )
