"""A caller of Prefect's REST API, which knows only what the manual says."""

import time

import httpx

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def patiently(look, seconds=300):
    """The first true value that `look` gives. It looks seldom, to spare the server."""
    give_up_at = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(2)
    return value


class Caller:
    def __init__(self, url, auth=None):
        self.url = url
        self.http = httpx.Client(base_url=url, auth=auth, timeout=120, trust_env=False)

    def send(self, method, path, body=None):
        for _ in range(100):
            try:
                reply = self.http.request(method, path, json=body)
            except (httpx.RemoteProtocolError, httpx.ReadError):  # an idle connection was closed
                continue
            if reply.status_code != 503:
                break
            time.sleep(0.3)
        return reply

    def get(self, path):
        return self.send("GET", path).raise_for_status().json()

    def post(self, path, body):
        return self.send("POST", path, body).raise_for_status().json()

    def deployment(self, name, flow="deploy"):
        return self.get(f"/deployments/name/phasegate-{flow}/{name}")

    def request_run(self, name, inputs, flow="deploy", **more):
        path = f"/deployments/{self.deployment(name, flow)['id']}/create_flow_run"
        return self.send("POST", path, {"parameters": {"inputs": inputs}, **more})

    def start(self, name, inputs, **more):
        return self.request_run(name, inputs, **more).raise_for_status().json()["id"]

    def run(self, run):
        return self.get(f"/flow_runs/{run}")

    def runs(self, name, flow="deploy", **inputs):
        query = {
            "flows": {"name": {"any_": [f"phasegate-{flow}"]}},
            "deployments": {"name": {"any_": [name]}},
        }
        found = self.post("/flow_runs/filter", query | {"sort": "EXPECTED_START_TIME_ASC"})
        return [
            one for one in found if inputs.items() <= one["parameters"].get("inputs", {}).items()
        ]

    def ended(self, run):
        return patiently(lambda: (now := self.run(run))["state_type"] in FINAL and now)

    def open_approvals(self, run):
        """Those that the form in the UI offers."""
        state = self.run(run)["state"]
        assert state["type"] not in FINAL, state["message"]
        if state["type"] != "PAUSED":
            return []
        key = state["state_details"]["run_input_keyset"]["schema"]
        form = self.send("GET", f"/flow_runs/{run}/input/{key}")
        return form.json()["properties"]["approval"]["enum"] if form.is_success else []

    def paused(self, run, count=1):
        return patiently(lambda: len(found := self.open_approvals(run)) == count and found)

    def resume(self, run, **form):
        return self.post(f"/flow_runs/{run}/resume", {"run_input": form})["status"]

    def cancel(self, run):
        return self.post(f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def pause(self, run, seconds=300):
        """As the button in the UI does it."""
        details = {"pause_reschedule": True, "pause_timeout": time.time() + seconds}
        state = {"type": "PAUSED", "name": "Suspended", "state_details": details}
        return self.post(f"/flow_runs/{run}/set_state", {"state": state, "force": True})

    def dialog(self, run):
        """The text above the form of an approval."""
        key = self.run(run)["state"]["state_details"]["run_input_keyset"]["description"]
        reply = self.send("GET", f"/flow_runs/{run}/input/{key}")
        return reply.json() if reply.is_success else ""

    def subflows(self, run):
        query = {"flow_runs": {"parent_flow_run_id": {"any_": [run]}}}
        return self.post("/flow_runs/filter", query)

    def task_runs(self, run):
        return self.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})

    def task_log(self, task_run):
        lines = self.post("/logs/filter", {"logs": {"task_run_id": {"any_": [task_run]}}})
        return "\n".join(line["message"] for line in lines)

    def log(self, run, level=0):
        wanted = {"flow_run_id": {"any_": [run]}, "level": {"ge_": level}}
        lines = self.post("/logs/filter", {"logs": wanted})
        return "\n".join(line["message"] for line in lines)

    def events(self, run, last):
        """The payloads of the run's events, by their short names, once `last` is among them."""

        def look():
            query = {
                "event": {"prefix": ["phasegate.run."]},
                "related": {"id": [f"prefect.flow-run.{run}"]},
            }
            found = self.post("/events/filter", {"filter": query})["events"]
            found.sort(key=lambda event: event["occurred"])
            told = {one["event"].removeprefix("phasegate.run."): one["payload"] for one in found}
            return last in told and told

        return patiently(look)

    def artifacts(self, run):
        found = self.post("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run]}}})
        return {one["key"]: one["data"] for one in found}


class Fleet:
    """What the sandbox knows of the group in one stack."""

    def __init__(self, box, stack, resource="Group"):
        self.box = box
        detail = box.client("cloudformation").describe_stack_resource(
            StackName=stack, LogicalResourceId=resource
        )
        self.name = detail["StackResourceDetail"]["PhysicalResourceId"]
        self.size = self.group()["DesiredCapacity"]
        patiently(lambda: self._counts()[-1:] == [self.size])
        self._settled = len(self._counts()) - 1

    def group(self):
        reply = self.box.client("autoscaling").describe_auto_scaling_groups(
            AutoScalingGroupNames=[self.name]
        )
        return reply["AutoScalingGroups"][0]

    def _counts(self):
        timeline = self.box.timeline
        return [m.count for m in timeline if (m.what, m.physical_id) == ("serving", self.name)]

    def fewest_serving(self):
        return min(self._counts()[self._settled :])

    def images(self):
        staying = [i for i in self.group()["Instances"] if "Terminating" not in i["LifecycleState"]]
        # Read second, so that an instance which is launched in between is known.
        launches = {m.physical_id: m.detail for m in self.box.timeline if m.what == "launch"}
        return sorted(launches[one["InstanceId"]] for one in staying)
