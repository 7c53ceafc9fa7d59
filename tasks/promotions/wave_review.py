"""Finding, before the first wave, the gates of a later one that could never pass."""

import os
from contextlib import suppress

from phasegate.blueprints.cfn.types import ALARM
from phasegate.blueprints.gates.alarms import find_alarms
from phasegate.blueprints.language.values import Late
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.run import Run


def review_wave(run: Run, planned: StepPlan, plan: Plan) -> None:
    """The remarks go to `planned`. An alarm may yet be made, so one that lacks is a warning."""
    blueprint = run.blueprint
    adds_alarms = any("Alarm" in one.type for step in plan.steps.values() for one in step.changes)
    for entry in blueprint.wave.gates if blueprint.wave else ():
        program = entry.command.run[0] if entry.command else ""
        is_path = "/" in program and not isinstance(program, Late)
        if is_path and not os.path.isfile(blueprint.path.parent / program):
            planned.refuse("wave", f"A gate of its wave runs {program}, which is not there.")
        names = [
            name
            for name, kind in entry.gate.named_resources()
            if kind == ALARM and not (isinstance(name, Late) or blueprint.holders_of(name))
        ]
        place = blueprint.steps.get(blueprint.host_of(entry.gate), blueprint.wave_place)
        with suppress(AwsError):  # The gate itself will say so.
            found = find_alarms(run.cloud.at(place.region, place.role_arn).call, names)
            for name in (one for one in names if one not in found and not adds_alarms):
                text = f"A gate of its wave watches the alarm {name}, which was not found."
                planned.warn("wave", f"{text} That would fail the gate.")
