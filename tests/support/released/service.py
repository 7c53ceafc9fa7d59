"""One blueprint's life on a Prefect server, and what that leaves in Prefect and prints as JSON."""

import json
import re
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import httpx

from support.released import samples, traces
from support.released.comparison import fields
from support.released.samples import IMAGE, NEW, setting, step
from support.site import Site

# Other tests use the same server, and name nothing like this.
NAME = "pinned"
FLOWS = ("deploy", "rollback", "rehearse")
_FIXED = ("-i", "team=shop")
_DEPLOYMENT = (
    "name",
    "description",
    "entrypoint",
    "parameter_openapi_schema",
    "enforce_parameter_schema",
    "parameters",
    "job_variables",
    "tags",
    "paused",
    "work_pool_name",
    "pull_steps",
)


def _own(labels):
    """Prefect adds labels of its own."""
    return {key: value for key, value in labels.items() if key.startswith("phasegate")}


class Service:
    """`play` does everything once. The other public methods then say what there is to see."""

    def __init__(self, program, folder, url):
        self._program, self._folder = program, folder
        self._http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self._since = datetime.now(UTC).isoformat()
        self._cleanup = ExitStack()
        self._cleanup.callback(self._http.close)
        self._documents, self._seen = {}, {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._cleanup:
            self._unregister()
            self._send("DELETE", f"/work_pools/{NAME}")

    def play(self, released_deployments=None):
        """The served run uses `released_deployments`, as it would on a server that has them."""
        parts = (self._rehearse, self._call_from_python, self._stop_and_recover)
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(part) for part in parts]
            self._deploy_and_undo(released_deployments)
        for other in others:
            other.result()

    def documents(self):
        return {name: fields(one) for name, one in sorted(self._documents.items())}

    def subjects(self):
        return sorted([*self._seen, *self._queries()])

    def look(self, subject):
        return self._queries()[subject]() if self.may_grow(subject) else self._seen[subject]

    def may_grow(self, subject):
        """Prefect stores some things in the background, so a later look may find more."""
        return subject in self._queries()

    def _queries(self):
        return {
            "task runs": self._task_runs,
            "flows": self._flows,
            "flow run names": self._flow_run_names,
            "artifacts": self._artifacts,
            "events": self._events,
        }

    def _task_runs(self):
        """Of every flow run, since a later release may move tasks into subflows."""
        query = {"task_runs": {"start_time": {"after_": self._since}}}
        return sorted({one["name"] for one in self._each("/task_runs/filter", query)})

    def _flows(self):
        return sorted({self._get(f"/flows/{one['flow_id']}")["name"] for one in self._flow_runs()})

    def _flow_run_names(self):
        names = [one["name"] for one in self._flow_runs() if one["name"].startswith(NAME)]
        return sorted({re.sub(r"\d{8}-\d{6}-\w{7}$", "<run>", name) for name in names})

    def _artifacts(self):
        query = {"artifacts": {"key": {"like_": NAME}}}
        found = self._each("/artifacts/filter", query)
        return dict(sorted({one["key"]: one["type"] for one in found}.items()))

    def _events(self):
        query = {"event": {"prefix": ["phasegate."]}, "occurred": {"since": self._since}}
        page = self._post("/events/filter", {"filter": query})
        events, found = page["events"], {}
        while page["next_page"]:
            page = self._get(page["next_page"])
            events += page["events"]
        for event in events:
            resource = re.sub(r"[0-9a-f-]{36}$", "<id>", event["resource"]["prefect.resource.id"])
            entry = found.setdefault(event["event"], {"resources": [], "payload": []})
            entry["resources"] = sorted({*entry["resources"], resource})
            entry["payload"] = sorted({*entry["payload"], *event["payload"]})
        return dict(sorted(found.items()))

    def _deploy_and_undo(self, released_deployments):
        site, program = self._site("served"), self._program
        site.box.client("s3").create_bucket(Bucket="state")
        self._write(site, samples.SHARED)
        self._keep(site, "register", "register", "--pool", NAME, *_FIXED)
        self._read_registration(site)
        if released_deployments:
            self._register_as_released(site, released_deployments)
        self._keep(site, "deploy", "deploy", "--yes", *_FIXED)

        self._write(site, samples.RENAMED)
        key = uuid.uuid4().hex
        trigger = ("trigger", NAME, "-i", f"image={NEW}", "--key", key)
        flow_run = self._keep(site, "trigger", *trigger)["flow_run"]
        # This is the process that a worker starts.
        served = program.start(site, "python", "-m", "prefect.engine", flow_run)
        self._approve(site, served, flow_run)
        served.output()
        ended = self._keep(site, "trigger --wait", *trigger, "--wait")
        held = self._get(f"/flow_runs/{flow_run}")
        self._seen["served run"] = {
            "labels": sorted(_own(held["labels"])),
            "idempotency_key": held["idempotency_key"].replace(key, "<key>"),
            "state": ended["state"],
            "result": ended["result"],
        }

        self._keep(site, "report", "report", *_FIXED)
        self._keep(site, "runs", "runs", *_FIXED)
        self._keep(site, "rollback", "rollback", "--yes", *_FIXED)
        self._keep(site, "destroy", "destroy", "--yes", "--allow-data-loss", "all", *_FIXED)
        keys = [
            one["Key"] for one in site.box.client("s3").list_objects(Bucket="state")["Contents"]
        ]
        stacks = [f"{NAME}-{name}" for name in ("db", "web", "queues")]
        self._seen["state in S3"] = traces.state_keys(site, keys, stacks)

    def _write(self, site, policies):
        steps = samples.tiers() | samples.queues(policies, named=False)
        steps["db"]["parameters"] = {}
        between = [{"approval": "Is the canary well?"}]
        steps["web"] |= {
            "rollout": {"Group": {"batches": [1], "between": between}},
            "ready": [{"target_health": "Targets"}],
        }
        inputs = {
            "image": {
                "default": samples.OLD,
                "pattern": "ami-[0-9a-f]+",
                "description": "The AMI.",
            },
            "team": {},
            "size": {"type": "integer", "default": 2},
            "zones": {"type": "list", "default": ["a"]},
            "mode": {"choices": ["live", "dark"], "default": "live"},
        }
        samples.write(
            site.folder,
            steps,
            name=NAME,
            description="A shop.",
            inputs=inputs,
            state="s3://state/prefix",
            rehearsal={"schedule": {"cron": "0 6 29 2 *", "timezone": "Europe/Dublin"}},
        )

    def _deployment(self, flow):
        return self._send("GET", f"/deployments/name/phasegate-{flow}/{NAME}")

    def _automations(self):
        found = self._each("/automations/filter", {})
        return [one for one in found if one["name"].startswith("phasegate")]

    def _read_registration(self, site):
        words, deployments, automations = {str(site.folder): "<folder>"}, {}, {}
        for flow in FLOWS:
            held = self._deployment(flow).raise_for_status().json()
            words[held["id"]] = f"<id of phasegate-{flow}>"
            schedules = [
                {"slug": one["slug"], "schedule": one["schedule"]} for one in held["schedules"]
            ]
            deployments[flow] = {key: held[key] for key in _DEPLOYMENT}
            deployments[flow] |= {"labels": _own(held["labels"]), "schedules": schedules}
        for held in self._automations():
            del held["trigger"]["id"]
            held["trigger"]["expect"].sort()
            automations[held["name"]] = {key: held[key] for key in ("trigger", "actions")}
        pool = self._get(f"/work_pools/{NAME}")
        text = json.dumps(
            {
                "deployments": deployments,
                "automations": dict(sorted(automations.items())),
                "work pool": {key: pool[key] for key in ("type", "base_job_template")},
            }
        )
        for varying, word in words.items():
            text = text.replace(varying, word)
        self._seen |= json.loads(text)

    def _register_as_released(self, site, deployments):
        self._unregister()
        for flow, held in deployments.items():
            flow_id = self._post("/flows/", {"name": f"phasegate-{flow}"})["id"]
            body = json.loads(json.dumps(held).replace("<folder>", str(site.folder)))
            self._post("/deployments/", body | {"flow_id": flow_id})

    def _unregister(self):
        for automation in self._automations():
            self._send("DELETE", f"/automations/{automation['id']}")
        for flow in FLOWS:
            if (reply := self._deployment(flow)).is_success:
                self._send("DELETE", f"/deployments/{reply.json()['id']}")

    def _approve(self, site, served, flow_run):
        def inputs():
            time.sleep(0.2)
            found = self._post(f"/flow_runs/{flow_run}/input/filter", {"prefix": "", "limit": 200})
            held = {re.sub(r"-[0-9a-f]{6,16}\b", "-<id>", one["key"]): one for one in found}
            return {key: json.loads(one["value"]) for key, one in sorted(held.items())}

        def labels():
            time.sleep(0.2)
            return self._get(f"/flow_runs/{flow_run}")["labels"]

        served.wait_until(lambda: any(key.endswith("schema") for key in inputs()))
        # A busy server may refuse a heartbeat's label, and the next comes only 15 s later.
        served.wait_until(lambda: "phasegate.last-seen" in labels())
        asked = inputs()
        listed = self._keep(site, "approve", "approve")["approvals"]
        [approval] = [one["id"] for one in listed if one["flow_run"] == flow_run]
        self._keep(site, "approve ID", "approve", approval, "--comment", "It is.")
        held = asked | inputs()
        form = json.dumps(held["paused-<id>-schema"]).replace(approval, "<approval>")
        self._seen["approval form"] = json.loads(form)
        self._seen["approval inputs"] = {
            key: fields(one) if key.startswith("phasegate") else {} for key, one in held.items()
        }

    def _rehearse(self):
        site = self._site("rehearsal")
        steps = {"a": step(setting(), tags={"team": "shop"}, ready=[{"approval": "Go on?"}])}
        samples.write(site.folder, steps, name=NAME, rehearsal={"rto": 0.001, "timeout": "PT5M"})
        self._keep(site, "rehearse", "rehearse", "--yes", status=1)
        self._keep(site, "report of a rehearsal", "report")
        copy = site.calls("CreateChangeSet")[-1].params
        name, tags = copy["StackName"], {one["Key"]: one["Value"] for one in copy["Tags"]}
        self._seen["rehearsal copy"] = {
            "name": traces.generalised(site, name),
            "tags": json.loads(json.dumps(tags).replace(name[-6:], "<copy>")),
        }

        # This is what a killed rehearsal of bf3e258 leaves, once its journal is lost.
        marks = {"phasegate:rehearsal": "abc123", "phasegate:rehearsal-of": f"{NAME}/a"}
        site.cloudformation.create_stack(
            StackName=f"{NAME}-a-dr-abc123",
            TemplateBody=(site.folder / "a.yaml").read_text(),
            Tags=[{"Key": key, "Value": value} for key, value in marks.items()],
        )
        self._keep(site, "rehearse --sweep", "rehearse", "--sweep", "--yes")
        deleted = [moment.stack for moment in site.operations() if moment.what == "delete"]
        self._seen["swept"] = [stack for stack in deleted if stack != name]

    def _call_from_python(self):
        site = self._site("python")
        good = {"good": step(setting(), parameters={"Image": IMAGE})}
        samples.write(site.folder / "good", good, name=NAME)
        samples.write(
            site.folder / "failing", {"bad": {"ready": [samples.FAILING_GATE]}}, name=NAME
        )
        script = Path(__file__).with_name("python_caller.py")
        self._seen["python caller"] = self._program.start(site, "python", script).document()

    def _stop_and_recover(self):
        site = self._site("stopped")
        samples.write(site.folder, {"a": step(setting())}, name=NAME)
        with site.box.hold("Setting"):
            job = self._program.start(site, "phasegate", "deploy", "--yes", "--json")
            job.wait_until(site.operations)
            job.send(signal.SIGTERM)
            self._documents["deploy that is stopped"] = job.document(1)
        waiter = site.cloudformation.get_waiter("stack_create_complete")
        waiter.wait(StackName=f"{NAME}-a", WaiterConfig={"Delay": 0.05, "MaxAttempts": 2000})
        site.box.force_status(f"{NAME}-a", "UPDATE_ROLLBACK_FAILED")
        self._keep(site, "recover", "recover", "--yes")

    def _site(self, name):
        return self._cleanup.enter_context(Site(self._folder / name))

    def _keep(self, site, name, *arguments, status=0):
        self._documents[name] = self._program.json(site, *arguments, status=status)
        return self._documents[name]

    def _flow_runs(self):
        return self._each(
            "/flow_runs/filter", {"flow_runs": {"start_time": {"after_": self._since}}}
        )

    def _send(self, method, path, body=None):
        """On SQLite, a call that meets another gets 503. The server closes idle connections."""
        for _ in range(100):
            try:
                reply = self._http.request(method, path, json=body)
            except (httpx.RemoteProtocolError, httpx.ReadError):
                continue
            if reply.status_code != 503:
                return reply
            time.sleep(0.2)
        raise AssertionError(f"The Prefect server did not answer {method} {path}.")

    def _get(self, path):
        return self._send("GET", path).raise_for_status().json()

    def _post(self, path, body):
        return self._send("POST", path, body).raise_for_status().json()

    def _each(self, path, query):
        found = []
        while page := self._post(path, query | {"offset": len(found)}):
            found += page
        return found
