"""A release's code or today's, as a program that tests can run against a Site and kill."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from support.site import eventually

# The commit of each release, oldest first.
RELEASES = ["bf3e258"]
CHECKOUT = Path(__file__).resolve().parents[3]


def is_in_clone(commit):
    look = ["git", "cat-file", "-e", f"{commit}^{{commit}}"]
    try:
        return subprocess.run(look, cwd=CHECKOUT, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def unpack(commit, folder):
    """The release's source tree, as a package named phasegate in `folder`."""
    tree = folder / "phasegate"
    tree.mkdir(parents=True)
    archive = subprocess.run(
        ["git", "archive", commit], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True
    )
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    # A namespace package would be merged with the installed one.
    (tree / "__init__.py").touch()
    return tree


class Job:
    """One process of a Program."""

    def __init__(self, files, driver):
        self._files, self._driver = files, driver

    def _read(self, name):
        path = self._files / name
        return path.read_text() if path.exists() else ""

    def _await(self, name):
        eventually(lambda: self._read(name) or self._driver.poll() is not None)
        assert self._read(name), "the driver has ended"
        return int(self._read(name))

    @property
    def has_ended(self):
        return bool(self._read("status"))

    @property
    def stderr(self):
        return self._read("stderr")

    def wait_until(self, look):
        """The first true value that `look` gives. The job must still be running by then."""
        eventually(lambda: self.has_ended or look())
        assert not self.has_ended, f"It ended too soon.\n{self.stderr}"
        return eventually(look)

    def output(self, status=0):
        """Its standard output, once it has ended with this status."""
        assert self._await("status") == status, self.stderr
        return self._read("stdout")

    def document(self, status=0):
        return json.loads(self.output(status))

    def send(self, number):
        os.kill(self._await("pid"), number)

    def kill(self):
        self.send(signal.SIGKILL)
        self.output(-signal.SIGKILL)


class Program:
    """The phasegate of one source tree. With `prefect_server`, it can also run flows."""

    def __init__(self, tree, folder, prefect_server=None):
        self.tree, self._folder = tree, folder
        self._jobs, self._asking = [], threading.Lock()
        path = [tree / "tests"] if tree == CHECKOUT else [tree.parent, tree / "tests"]
        if tree == CHECKOUT and (inherited := os.environ.get("PYTHONPATH")):
            path.append(inherited)  # A second worktree is found only through this.
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PHASEGATE_HOME": str(folder / "state"),
            "PREFECT_HOME": str(folder / "prefect"),
            # In --help, each flag then has one line.
            "COLUMNS": "400",
        }
        if prefect_server:
            environment["PREFECT_API_URL"] = prefect_server
        self._driver = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("driver.py"), tree],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for job in self._jobs:
            if not job.has_ended and self._driver.poll() is None:
                with suppress(ProcessLookupError):
                    job.send(signal.SIGKILL)
        self._driver.communicate()

    def start(self, place, *arguments, kill_after=()):
        """Start `phasegate`, `python` or `engine` in a Site, or in a folder that has no AWS.

        `kill_after` lists calls to AWS, each as its action and some text of its parameters. The
        process gets SIGKILL as soon as all of them have been answered, in that order.
        """
        files = Path(tempfile.mkdtemp(prefix="job-", dir=self._folder))
        folder, environment = place, {}
        if not isinstance(place, Path):
            folder = place.folder
            environment = place.box.environment() | {"PHASEGATE_HOME": str(place.home)}
        request = {
            "arguments": list(map(str, arguments)),
            "folder": str(folder),
            "environment": environment,
            "files": str(files),
            "kill_after": kill_after,
        }
        with self._asking:
            print(json.dumps(request), file=self._driver.stdin, flush=True)
        self._jobs.append(job := Job(files, self._driver))
        return job

    def json(self, place, *arguments, status=0):
        """What a command prints with --json."""
        return self.start(place, "phasegate", *arguments, "--json").document(status)

    def start_engine(self, site, method, kill_after=(), **arguments):
        """Call a method of Site, which runs the engine without Prefect and gives a record."""
        return self.start(site, "engine", method, json.dumps(arguments), kill_after=kill_after)

    def deploy(self, site, state="succeeded", **inputs):
        record = self.start_engine(site, "deploy", inputs=inputs).document()
        assert record["state"] == state, record["message"]
        return record

    def deploy_until_killed(self, site, calls, **inputs):
        self.start_engine(site, "deploy", calls, inputs=inputs).output(-signal.SIGKILL)
