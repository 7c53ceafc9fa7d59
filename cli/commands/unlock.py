"""The `unlock` command."""

import sys

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import (
    DEFAULT_BLUEPRINT,
    AsJson,
    BlueprintPath,
    Env,
    InputPairs,
    InputsFile,
    Yes,
    read_blueprint,
)
from phasegate.cli.output import print_json


def unlock(
    blueprint: BlueprintPath = DEFAULT_BLUEPRINT,
    /,
    *,
    env: Env = None,
    input: InputPairs = None,
    inputs: InputsFile = None,
    yes: Yes = False,
    json: AsJson = False,
) -> int:
    """Take the lock away from its holder. A last resort: a dead run's lock ends by itself."""
    loaded = read_blueprint(blueprint, input, inputs, env, partial=True)
    from phasegate.cli.prompts import ask
    from phasegate.tasks.run.environment import Environment
    from phasegate.tasks.run.options import Options

    environment = Environment(loaded, Options())
    holders = environment.locks.holders(environment.stacks)
    names = "; ".join(map(str, holders))
    question = f"The lock is held by {names}. If that run is alive, it will stop. Unlock?"
    if holders and not yes and not (sys.stdin.isatty() and ask(question, lambda: None)):
        raise InputError(Problem("", None, f"Still locked by {names}.", "Pass --yes to unlock."))
    environment.locks.evict(environment.stacks, [holder.token for holder in holders])
    if json:
        print_json({"unlocked": [holder.model_dump(exclude={"token"}) for holder in holders]})
    else:
        print(f"Took the lock from {names}." if holders else "Nothing was locked.")
    return 0
