"""What a deploy sends to AWS and leaves there, and how it lays out its state.

Each function deploys with a Program and returns what it saw. Whatever differs from run to run is
replaced by a word in angle brackets, but only if it has the form that was released.
"""

import hashlib
import json
import re
from functools import partial

from support import fleets
from support.released import samples
from support.released.comparison import fields
from support.released.samples import BAD, IMAGE, LINUX, NEW, group, server, setting, step
from support.site import PROCESS_PATIENCE, eventually

_VARYING = {
    "<generation>": r"\b\d{8}-\d{6}-[0-9a-f]{8}\b",
    "<run>": r"\b\d{8}-\d{6}-\d{3}[0-9a-f]{4}\b",
    "<run>-<token>": r"<run>-[0-9a-f]{8}\b",
    "-dr-<copy>": r"-dr-[0-9a-f]{6}\b",
    "<random>.template": r"\b[0-9a-f]{24}\.template",
    "templates/<digest>": r"templates/[0-9a-f]{64}\b",
}


def generalised(site, text):
    text = text.replace(site.box.url.rpartition(":")[2].join("_/"), "_<port>/")
    text = text.replace(site.box.url, "<endpoint>").replace(site.box.account, "<account>")
    for word, pattern in _VARYING.items():
        text = re.sub(pattern, word, text)
    return text


def state_keys(site, keys, stacks):
    """A step's file is named by a digest of its stack's place."""
    text = "\n".join(keys)
    for stack in stacks:
        digest = hashlib.sha256(f"{site.box.account}/us-east-1/{stack}".encode()).hexdigest()
        text = text.replace(digest[:16], f"<digest of {stack}>")
    return sorted(set(generalised(site, text).splitlines()))


def stored_releases(site):
    pages = site.box.client("ssm").get_paginator("get_parameters_by_path")
    found = pages.paginate(Path="/phasegate", Recursive=True).build_full_result()["Parameters"]
    return {one["Name"]: one["Value"] for one in found}


def _releases(site):
    pairs = stored_releases(site).items()
    return sorted(generalised(site, f"{name} = {text}") for name, text in pairs)


def executed_templates(site):
    """The lines of the template of each change set that was executed, in order."""
    made = {call.params["ChangeSetName"]: call.params for call in site.calls("CreateChangeSet")}
    return [
        generalised(site, request["TemplateBody"]).splitlines()
        for call in site.calls("ExecuteChangeSet")
        for name, request in made.items()
        if name in call.params["ChangeSetName"]
    ]


def open_releases(program, site):
    """Each kind of line, also for values that have changed since an instance took them."""
    env = {
        "IMAGE": "${{ steps.config.outputs.Image }}",
        "ODD": "a: {{b}}\ncafé",
        "EMPTY": "",
        "PASSWORD": {"secret": "ssm:/app/password"},
        "TOKEN": {"secret": "secretsmanager:app#token"},
    }
    neighbour = {"SETTING": "${{ steps.inside.resources.Setting.Value }}"}
    steps = {
        "config": step(setting(), parameters={"Image": IMAGE}),
        "kept": step(server(), bootstrap={"Server": LINUX | {"env": env}}),
        "rolled": step(group(MinSize=1), bootstrap={"Group": LINUX | {"env": env}}),
        "inside": step(setting() | server(), bootstrap={"Server": LINUX | {"env": neighbour}}),
    }
    samples.write(site.folder, steps)
    program.deploy(site)
    created = _releases(site)
    program.deploy(site, image=NEW)
    parameters = {name: site.parameters(name) for name in ("kept", "rolled")}
    return {
        "created": created,
        "updated": _releases(site),
        "types": sorted({call.params["Type"] for call in site.calls("PutParameter")}),
        "parameters": json.loads(generalised(site, json.dumps(parameters))),
    }


def closed_and_failed_releases(program, site):
    site.scenario(**fleets.scenario(bad={"fail": "configure"}))
    steps = samples.tiers()
    steps["web"]["parameters"] = {}
    samples.write(site.folder, steps)
    with site.box.hold("Server", during="create"):
        job = program.start_engine(site, "deploy", inputs={"image": BAD})
        job.wait_until(lambda: fleets.launched(site, samples.OLD))
        closed = [one for one in _releases(site) if "app-web" in one]
    assert job.document()["state"] == "failed"
    # Only the start of the line is read. The reason is for people.
    failed = [re.sub(r"(?<=failed:).+", "<reason>", one) for one in _releases(site)]
    return {"closed": closed, "failed": [one for one in failed if "app-web" in one]}


def tags(program, site):
    """A tag that is new on a stack would update it, and one that is new on a group would too."""
    samples.write(site.folder, samples.tiers())
    program.deploy(site)
    found = site.box.client("ec2").describe_instances()["Reservations"]
    keys = {tag["Key"] for one in found for each in one["Instances"] for tag in each["Tags"]}
    return {
        "stacks": {name: site.tags(name) for name in ("db", "web")},
        "instances": sorted(key for key in keys if key.startswith("phasegate")),
    }


def change_set_names(program, site):
    """By these, a later run knows whose change sets and operations it finds."""
    samples.write(site.folder, {"a": step(setting())})
    run = program.deploy(site)["id"]
    names = [call.params["ChangeSetName"] for call in site.calls("CreateChangeSet")]
    tokens = [moment.token for moment in site.operations()]
    assert all(run in one for one in names + tokens)
    return {
        "change sets": sorted({generalised(site, one) for one in names}),
        "operations": sorted({generalised(site, one) for one in tokens}),
    }


def large_template(program, site):
    """Users' IAM policies name this bucket and this prefix."""
    body = samples.template(setting()) | {"Metadata": {"Padding": "x" * 52_000}}
    samples.write(site.folder, {"a": {"template": body}})
    program.deploy(site)
    urls = {call.params["TemplateURL"] for call in site.calls("CreateChangeSet")}
    return sorted({generalised(site, url) for url in urls})


def migration(strategy, before, after, program, site):
    """A stack that a kill leaves on one of these templates must be recognised by its marks."""
    for policies in (before, after):
        samples.write(site.folder, samples.queues(policies, queue_policies=strategy))
        program.deploy(site)
    # The first and the last are the user's own.
    return executed_templates(site)[1:-1]


def scale_to_three(site):
    fleets.change(site, "set_desired_capacity", DesiredCapacity=3)
    eventually(lambda: fleets.serving(site) == 3)


def omitted_desired_capacity(program, site):
    samples.write(site.folder, samples.roll(DesiredCapacity=2))
    program.deploy(site)
    scale_to_three(site)
    program.deploy(site, image=NEW)
    return executed_templates(site)[-1]


def state_on_disk(program, site):
    """Releases that share a state must find each other's lock and runs."""
    samples.write(site.folder, {"a": step(setting(), parameters={"Image": IMAGE})})
    program.deploy(site)
    with site.box.hold("Setting", during="update") as hold:
        job = program.start_engine(site, "deploy", inputs={"image": NEW})
        hold.wait(PROCESS_PATIENCE)
        [file] = site.home.rglob("locks.json")
        lock = json.loads(generalised(site, file.read_text()))
    job.output()
    keys = [path.relative_to(site.home).as_posix() for path in site.home.rglob("[!.]*")]
    return {
        "keys": state_keys(site, [key for key in keys if (site.home / key).is_file()], ["app-a"]),
        "lock fields": fields(lock),
        "lock": {
            "format": lock["format"],
            "holders": [{key: one[key] for key in ("doing", "stacks")} for one in lock["holders"]],
        },
    }


def fingerprint(program, site):
    samples.write(site.folder, samples.every_model())
    return program.deploy(site)["fingerprint"]


TRACES = {
    "open releases": open_releases,
    "closed and failed releases": closed_and_failed_releases,
    "tags": tags,
    "change set names": change_set_names,
    "large template": large_template,
    "handover": partial(migration, "handover", samples.SHARED, samples.RENAMED),
    "detach-attach": partial(migration, "detach-attach", samples.SHARED, samples.SPLIT),
    "ordered": partial(migration, "ordered", samples.SHARED, samples.SPLIT),
    "omitted desired capacity": omitted_desired_capacity,
    "state on disk": state_on_disk,
    "fingerprint": fingerprint,
}
