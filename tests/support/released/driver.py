"""Runs one source tree's phasegate, in a process of its own for each job on standard input.

It imports the tree once and forks for each job, which takes milliseconds and not seconds. It names
no private module, so that it serves every release: it reaches the command through the tree's
pyproject.toml, and the engine through the tree's own `support.site.Site`.
"""

import atexit
import functools
import gc
import getpass
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import botocore.client
import botocore.loaders
import botocore.session
import pydantic

SERVICES = ("cloudformation", "sts", "ssm", "sqs", "s3", "autoscaling", "ec2", "elb", "elbv2")

# In the process of a job that has ended without an error, this holds its exit status.
exit_statuses = []


def skip_teardown():
    """Taking every module apart would cost more than most jobs do."""
    if exit_statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_statuses[0])


def check_origin(tree):
    """The editable install of the checkout must not stand in for any part of a release."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if name.startswith("phasegate.") else None
        if file and not Path(file).resolve().is_relative_to(tree):
            print(
                f"{name} comes from {file}, which is outside {tree}.", file=sys.stderr, flush=True
            )
            os._exit(99)


def find_command(tree):
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    return pkgutil.resolve_name(project["scripts"]["phasegate"])


def build_models(base):
    """phasegate puts off building each model until it is used, to keep its commands quick."""
    for model in base.__subclasses__():
        if model.__module__.startswith("phasegate."):
            model.model_rebuild(raise_errors=False)
            build_models(model)


def warm_up(tree):
    """Do once what every job would otherwise repeat."""
    botocore.loaders.create_loader = functools.cache(botocore.loaders.create_loader)
    session = botocore.session.Session()
    session.register_component("data_loader", botocore.loaders.create_loader())
    for service in SERVICES:
        session.create_client(service, "us-east-1")
    find_command(tree)
    pkgutil.resolve_name("support.site:Site")
    if "PREFECT_API_URL" in os.environ:
        pkgutil.resolve_name("phasegate.flows:deploy")
    build_models(pydantic.BaseModel)
    check_origin(tree)
    gc.freeze()


def die_after(calls, tree):
    """Send this process SIGKILL once AWS has answered all of these calls, in this order."""
    make_call = botocore.client.BaseClient._make_api_call

    def make_fatal_call(client, action, parameters):
        reply = make_call(client, action, parameters)
        if calls and action == calls[0][0] and calls[0][1] in str(parameters):
            del calls[0]
            if not calls:
                check_origin(tree)
                os.kill(os.getpid(), signal.SIGKILL)
        return reply

    botocore.client.BaseClient._make_api_call = make_fatal_call


def run_engine(method, arguments):
    from support.site import Site

    site = Site(Path.cwd(), SimpleNamespace(url=os.environ["AWS_ENDPOINT_URL"]))
    print(getattr(site, method)(**json.loads(arguments)).model_dump_json())


def run_python(target, *arguments):
    if target == "-m":
        sys.argv = list(arguments)
        runpy.run_module(arguments[0], run_name="__main__")
    else:
        sys.argv = [target, *arguments]
        runpy.run_path(target, run_name="__main__")


def run_job(job, tree):
    files = Path(job["files"])
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(files / name, os.O_WRONLY | os.O_CREAT), number)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(job["folder"])
    os.environ.update(job["environment"])
    die_after(job["kill_after"], tree)
    program, *arguments = job["arguments"]
    try:
        if program == "phasegate":
            sys.argv = job["arguments"]
            sys.exit(find_command(tree)())
        {"engine": run_engine, "python": run_python}[program](*arguments)
        sys.exit(0)
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            exit_statuses.append(ending.code or 0)
        # An ordinary exit lets Prefect deliver the events that it still holds.
        raise
    finally:
        check_origin(tree)


def supervise(job, tree):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (child := os.fork()):
        run_job(job, tree)
    Path(job["files"], "pid").write_text(str(child))
    _, status = os.waitpid(child, 0)
    Path(job["files"], "status").write_text(str(os.waitstatus_to_exitcode(status)))
    os._exit(0)


def main(tree):
    # Journals that are kept in the repository must name neither a real user nor a real machine.
    getpass.getuser, socket.gethostname = lambda: "operator", lambda: "example"
    # Exit handlers run in reverse order, so this one follows all of Prefect's.
    atexit.register(skip_teardown)
    warm_up(tree)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not os.fork():
            supervise(json.loads(line), tree)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
