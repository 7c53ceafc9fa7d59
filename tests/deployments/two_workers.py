"""A worker dies in the middle of a roll, and a rerun on another worker finishes it.

Prefect runs on PostgreSQL, with two process workers that clone the blueprint from git. Each has
its own home and temporary folder, so they share nothing but Prefect and the state in S3.
Run it with `make test-workers`. It needs PostgreSQL's server programs, and takes five minutes.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import conftest  # noqa: F401 - dummy keys, loopback only, no telemetry

from support.caller import Caller, Fleet, patiently
from support.fleets import NEW, OLD
from support.servers import free_port, prefect_server_at
from support.site import Site

EXAMPLE = Path(__file__).parents[2] / "deployments" / "example"
PREFECT = str(Path(sys.executable).with_name("prefect"))
BEGAN = time.monotonic()


def say(text):
    print(f"{time.monotonic() - BEGAN:6.0f}s  {text}", flush=True)


def postgres_program(name):
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default="")
    return found or sys.exit(f"There is no {name}. Install PostgreSQL's server.")


@contextmanager
def postgresql():
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = [postgres_program("initdb"), "-D", "data", "-U", "prefect", "-A", "trust"]
        subprocess.run([*initdb, "-E", "UTF8", "--locale", "C"], check=True, **quietly)
        port = str(free_port())
        place = ["-h", "127.0.0.1", "-p", port]
        server = [postgres_program("postgres"), "-D", "data", "-k", folder, *place]
        with subprocess.Popen(server, stderr=subprocess.DEVNULL, **quietly) as process:
            try:
                ready = [postgres_program("pg_isready"), "-q", "-U", "prefect", *place]
                patiently(lambda: subprocess.run(ready).returncode == 0)
                yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(signal.SIGINT)


def descendants(pid):
    listing = subprocess.run(["ps", "-eo", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
    family = [pid]
    for parent in family:
        family += [child for child, its_parent in pairs if its_parent == parent]
    return family


class Worker:
    def __init__(self, site, name, url):
        self.name, home = name, site.folder.parent / name
        (home / "tmp").mkdir(parents=True)
        own = {"PHASEGATE_HOME": "state", "PREFECT_HOME": "prefect", "TMPDIR": "tmp"}
        environment = {variable: str(home / part) for variable, part in own.items()}
        environment |= {"PREFECT_API_URL": url, "PREFECT_WORKER_QUERY_SECONDS": "2"}
        self.log = home / "worker.log"
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [PREFECT, "worker", "start", "--pool", "aws", "--name", name],
                cwd=home,
                env=site.environment(**environment),
                stdout=output,
                stderr=output,
            )

    def took(self, run):
        return run in self.log.read_text()

    def lose_power(self):
        """The worker and its runs go at once, so none of them can report on another."""
        if self.process.poll() is None:
            family = descendants(self.process.pid)
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in family:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
            self.process.wait()


def commit_example(folder):
    """Without the approval, and with more instances, so that the roll can be caught halfway."""
    shutil.copytree(EXAMPLE, folder / "infra")
    blueprint, template = folder / "infra" / "blueprint.yaml", folder / "infra" / "web.yaml"
    lines = blueprint.read_text().replace("[1, 50%]", "[1]").splitlines(keepends=True)
    blueprint.write_text("".join(x for x in lines if "between:" not in x and "- approval" not in x))
    template.write_text(template.read_text().replace('MinSize: "2"', 'MinSize: "4"'))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-qm", "Example"]):
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)


def trial(folder, stack):
    database = stack.enter_context(postgresql())
    (folder / "server").mkdir()
    url = stack.enter_context(
        prefect_server_at(folder / "server", PREFECT_SERVER_DATABASE_CONNECTION_URL=database)
    )
    api = Caller(url)
    assert not (folder / "server" / "prefect.db").exists()
    site = stack.enter_context(Site(folder / "checkout"))
    site.box.client("s3").create_bucket(Bucket="storefront-phasegate")
    commit_example(site.folder)

    def phasegate(*arguments):
        done = site.command(*arguments, "--json", PREFECT_API_URL=url)
        assert done.returncode == 0, done.stderr + done.stdout
        return json.loads(done.stdout)

    phasegate("register", "infra", "--pool", "aws", "--git", site.folder.as_uri())
    shutil.rmtree(site.folder / "infra")  # only a clone has it now
    workers = [Worker(site, name, url) for name in ("first", "second")]
    for worker in workers:
        stack.callback(worker.lose_power)
    patiently(lambda: len(api.post("/work_pools/aws/workers/filter", {})) == 2)
    say("Prefect runs on PostgreSQL, with two workers.")

    phasegate("trigger", "storefront", "-i", f"image={OLD}", "--wait")
    fleet = Fleet(site.box, "storefront-staging-web", "WebGroup")
    sizes = [fleet.group()[key] for key in ("MinSize", "MaxSize", "DesiredCapacity")]
    say(f"{fleet.size} instances serve the old image.")

    site.scenario(instances={"default": {"boot": 4, "configure": 0.5, "healthy_after": 1}})
    killed = api.start("storefront", {"image": NEW})
    patiently(lambda: fleet.images().count(NEW) >= 2)
    (victim,) = (worker for worker in workers if worker.took(killed))
    (survivor,) = (worker for worker in workers if worker is not victim)
    victim.lose_power()
    killed_at = time.time()
    assert OLD in fleet.images()
    assert api.run(killed)["state_type"] == "RUNNING"
    say(f"Killed the {victim.name} worker, with {fleet.images().count(OLD)} old instances left.")

    rerun = phasegate("trigger", "storefront", "-i", f"image={NEW}", "--wait")
    say(f"The rerun ended {time.time() - killed_at:.0f} s after the kill.")
    assert survivor.took(rerun["flow_run"])
    assert f"Resuming {rerun['run']}" in api.log(rerun["flow_run"])
    assert fleet.images() == [NEW] * fleet.size
    assert fleet.fewest_serving() == fleet.size
    launches = [m for m in site.box.timeline if (m.what, m.detail) == ("launch", NEW)]
    assert len(launches) <= fleet.size + 1  # only the batch that was cut short is done again
    assert [fleet.group()[key] for key in ("MinSize", "MaxSize", "DesiredCapacity")] == sizes
    assert not fleet.group()["SuspendedProcesses"]
    say(f"The {survivor.name} worker finished the roll. Never fewer than {fleet.size} served.")

    ended = api.ended(killed)["state"]
    assert ended["type"] == "CRASHED", ended
    say(f"The killed run has been Crashed since {ended['timestamp']}: {ended['message']}")


def main():
    folder = Path(tempfile.mkdtemp(prefix="phasegate-workers-"))
    say(f"Logs are in {folder} until it has passed.")
    with ExitStack() as stack:
        trial(folder, stack)
    shutil.rmtree(folder)
    say("Passed.")


if __name__ == "__main__":
    main()
