"""The blueprint of a drawn project, and its files."""

import json
from pathlib import Path

from phasegate.blueprints.cfn.data import Json
from phasegate.simulator.histories import links, templates
from phasegate.simulator.histories.design import Design
from phasegate.simulator.histories.waves import waves_of

PASSWORD_PARAMETER = "/app/password"
ENVIRONMENTS = ("prod", "staging", "prod-test")
OTHER_ACCOUNT = "111111111111"
_ROLE = f"arn:aws:iam::{OTHER_ACCOUNT}:role/deploy"
_ADDRESS = "${{ steps.db.outputs.Address }}"
_SCRIPTS = {"boot": "run.sh", "configure": "run.sh"}


def write_project(design: Design, folder: Path, release: str = "") -> Path:
    """Returns the blueprint's path. Its inputs are `image`, and `env` unless it names those."""
    folder.mkdir(parents=True)
    (folder / "run.sh").write_text("true\n")
    steps = _steps(design)
    for name, step in steps.items():
        (folder / f"{name}.json").write_text(json.dumps(step["template"]))
        if name != "net":
            step |= _naming(design, name)
        step["template"] = f"{name}.json"
    if design.code != "none":
        steps |= _write_code(design, folder, release)
    defaults: Json = {"capabilities": ["CAPABILITY_IAM"]}
    if design.role:
        defaults["role_arn"] = _ROLE
    blueprint: Json = {
        "version": 1,
        "name": design.name,
        "on_failure": design.on_failure,
        "inputs": {"env": {}, "image": {}},
        "defaults": defaults,
        "steps": steps,
        "rehearsal": {"rto": "PT1H", "region": "us-west-2"},
    }
    if "action" in design.code:
        blueprint["rehearsal"]["allow"] = ["true"]
    if design.snapshot != "none":
        restored = {"data": {"Value": {"latest_snapshot": {"rds": "app"}}}}
        blueprint["rehearsal"] |= {"rpo": "PT6H", "parameters": restored}
    if design.name == "store":
        blueprint["renamed_from"] = "app"
    if design.named_environments:
        del blueprint["inputs"]["env"]
        entry = {"account": OTHER_ACCOUNT} if design.role else {}
        blueprint["environments"] = dict.fromkeys(ENVIRONMENTS, entry)
    if design.waves != "none":
        blueprint["waves"] = waves_of(design)
    (folder / "blueprint.json").write_text(json.dumps(blueprint))
    return folder / "blueprint.json"


def image_parameter(environment: str) -> str:
    return f"/app/{environment}/image"


def _write_code(design: Design, folder: Path, release: str) -> dict[str, Json]:
    (folder / "src").mkdir()
    (folder / "src" / "main.py").write_text(f"RELEASE = {release!r}\n")
    for name, one in {
        "code": templates.resource("CloudFormation::Stack", TemplateURL="inner.json"),
        "inner": templates.resource("Lambda::Function", Code="src"),
    }.items():
        (folder / f"{name}.json").write_text(json.dumps({"Resources": {"Part": one}}))
    steps = {"code": {"template": "code.json"} | _naming(design, "code")}
    release = "${{ inputs.image }}"
    command = ["true", f"app-${{{{ {_environment(design)} }}}}-code", release]
    action = {"name": "migration", "command": command, "undo": [*command, "undo"]}
    run = {"run": [action | {"once_per": release}]}
    if design.code == "with an action":
        steps["code"] |= run
    elif design.code == "before an action":
        steps["migrate"] = {"after": ["code"], **run}
    return steps


def _environment(design: Design) -> str:
    return "environment.name" if design.named_environments else "inputs.env"


def _naming(design: Design, step: str) -> Json:
    """A stack is `app-<environment>-<step>`, however the blueprint and its step are renamed."""
    first_name = "web" if step == design.web_step else step
    if design.name == "shop" or not design.named_environments:
        return {"stack": f"app-${{{{ {_environment(design)} }}}}-{first_name}"}
    return {} if step == first_name else {"renamed_from": first_name}


def _steps(design: Design) -> dict[str, Json]:
    steps: dict[str, Json] = {}
    if design.shared:
        steps["net"] = _value(design.shared_value) | {"stack": "app-net"}
    if design.database:
        steps["db"] = _database(design)
    if design.web:
        steps[design.web_step] = _web(design)
    if design.queues:
        steps |= _queues(design)
    if design.snapshot != "none":
        steps["data"] = _value("empty")
    if design.link != "none":
        steps |= links.steps(design, f"app-${{{{ {_environment(design)} }}}}")
    if design.extra != "none" or not (design.web or design.queues):
        places = {"eu-west-1": {"region": "eu-west-1"}, "another account": {"role_arn": _ROLE}}
        steps["extra"] = _value("${{ inputs.image }}") | places.get(design.extra, {})
        if design.extra_when != "always" and (design.web or design.queues):
            in_prod = f"${{{{ {_environment(design)} == 'prod' }}}}"
            steps["extra"]["when"] = design.extra_when == "in prod" and in_prod
    for name in sorted(steps.keys() - {"net"}) if design.shared else ():
        steps[name]["after"] = ["net"]
    return steps


def _value(text: str) -> Json:
    return {"template": templates.value(), "parameters": {"Value": text}}


def _database(design: Design) -> Json:
    parameters: Json = {"Image": f"ami-db{design.database_image}"}
    if design.password != "none":
        parameters["Password"] = {"secret": f"ssm:{PASSWORD_PARAMETER}"}
    return {
        "template": templates.database(design),
        "parameters": parameters,
        "bootstrap": {"Server": _SCRIPTS},
    }


def _web(design: Design) -> Json:
    parameters: Json = {"Image": "${{ inputs.image }}"}
    if design.image_in_ssm:
        parameters["Image"] = {"ssm": image_parameter(f"${{{{ {_environment(design)} }}}}")}
    step: Json = {"protect": design.protect}
    if design.bootstrap:
        bootstrap: Json = _SCRIPTS | {"wait_for_health": True}
        if design.database:
            bootstrap["env"] = {"DATABASE": _ADDRESS}
        step["bootstrap"] = {"Group": bootstrap}
    elif design.database:
        parameters["Database"] = _ADDRESS
    if design.database and design.password.startswith("passed on"):
        parameters["Url"] = "${{ steps.db.outputs.Url }}"
    rollouts: dict[str, Json] = {
        "rollout": {"batches": [1, "100%"], "signal": True},
        "max_unavailable": {"batches": [2], "max_unavailable": 1, "signal": True},
        "supervised policy": {},
        "refresh policy": {},
        "hasty refresh policy": {"signal": True},
        "policy taken over": {"take_over": True, "batches": [1, "100%"], "signal": True},
    }
    if design.roll in rollouts:
        step["rollout"] = {"Group": rollouts[design.roll]}
    if "batches" in (rollout := rollouts.get(design.roll, {})):
        gates = {"none": [], "a bake": [{"bake": "PT3M"}], "an approval": [{"approval": "Go on?"}]}
        rollout |= {"keep_failed": int(design.keep_failed), "between": gates[design.between]}
    if design.workers != "none":
        step.setdefault("rollout", {})["Workers"] = {"batches": [1], "signal": True}
    if design.gate:
        step["ready"] = [{"target_health": "Targets"}, {"bake": "PT2M"}]
    return step | {"template": templates.web(design, list(parameters)), "parameters": parameters}


def _queues(design: Design) -> dict[str, Json]:
    steps: dict[str, Json] = {"queues": {"template": templates.queues(design)}}
    holders: dict[str, str | None] = {}
    if design.policies == "in giver":
        holders = {"giver": "DeleteQueue"}
    elif design.policies == "in taker":
        holders = {"giver": None, "taker": "AddPermission"}
    for name, action in holders.items():
        steps[name] = {
            "template": templates.policy_holder(action),
            "parameters": {"Queue": "${{ steps.queues.outputs.B }}"},
        }
    return {name: step | {"queue_policies": design.strategy} for name, step in steps.items()}
