"""The `iam` command."""

import re
import sys
from typing import Literal

from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    read_inputs,
)
from phasegate.cli.output import print_json


def iam(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    account: str = "*",
    region: str = "*",
    role: str | None = None,
    only: Literal["deploy", "rehearse"] | None = None,
    json: AsJson = False,
) -> int:
    """Print the IAM policy that phasegate itself needs for a blueprint. It works offline.

    Parameters
    ----------
    account
        The caller's account id, to narrow the policy.
    region
        The region of steps that name none, to narrow the policy.
    role
        Print the policy for this role_arn of the blueprint, and not the caller's.
    only
        Cover just the deployed stacks, or just rehearsals.
    """
    for flag, value, pattern, example in (
        ("--account", account, r"\d{12}", "123456789012"),
        ("--region", region, r"[a-z]{2,}(-[a-z]+)+-\d+", "eu-west-1"),
    ):
        if value != "*" and not re.fullmatch(pattern, value):
            raise InputError(Problem(flag, None, f"Found '{value}'.", f"Write it like {example}."))
    from phasegate.blueprints.language.loader import load
    from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
    from phasegate.tasks.iam.policy import permissions

    given = read_inputs(input, inputs)
    deployed = None if only == "rehearse" else load(blueprint, given, environment=env, partial=True)
    rehearsed = None
    if only == "rehearse" or (only is None and deployed and deployed.rehearsal):
        # The caller's inputs name the environment to deploy, which is not the rehearsal's.
        own = deployed.rehearsal.inputs if deployed and deployed.rehearsal else {}
        shared = {name: value for name, value in given.items() if name not in own}
        rehearsed = load_with_rehearsal_inputs(blueprint, shared, environment=env, partial=True)
    needed = permissions(deployed, rehearsed, account=account, region=region)
    if role and role not in needed.policies:
        remedy = suggest(role, filter(None, needed.policies))
        raise InputError(Problem("--role", None, f"The blueprint does not use {role}.", remedy))
    print_json(needed.policies[role])
    for note in needed.notes[role]:
        print(note, file=sys.stderr)
    return 0
