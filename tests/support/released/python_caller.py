"""A user's program, as the manual shows it. It prints the attributes that it could read."""

import json

from phasegate.flows import InputError, RunFailed, deploy

RUN = "id kind blueprint inputs actor state message started finished attempts outputs remarks steps"
STEP = "name stack region state message started finished outputs spans"
SPAN = "kind label start end outcome"


def attributes(thing, names):
    return [name for name in names.split() if hasattr(thing, name)]


def outcome(*arguments):
    try:
        return deploy(*arguments)
    except (InputError, RunFailed) as error:
        return error


if __name__ == "__main__":
    run = outcome("good/blueprint.yaml", {"image": "ami-2"})
    failure, refusal = outcome("failing/blueprint.yaml"), outcome("good", {"unknown": "x"})
    seen = {
        "run": attributes(run, RUN),
        "step": attributes(run.steps[0], STEP),
        "span": attributes(run.steps[0].spans[0], SPAN),
        "outputs": run.outputs,
        "failure": [type(failure).__name__, failure.record.state],
        "refusal": type(refusal).__name__,
        "problem": attributes(refusal.problems[0], "file line message remedy"),
    }
    print(json.dumps(seen))
