"""The `sandbox` command."""

import errno
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.private_sandbox import isolated_sandbox, list_stand_ins
from phasegate.runtime.threads import new_event


def sandbox(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4599,
    scenario: Path | None = None,
) -> int:
    """Serve a stand-in for AWS on 127.0.0.1, until Ctrl-C.

    Parameters
    ----------
    port
        0 picks a free one.
    scenario
        A file of times and faults.
    """
    from phasegate.sandbox.isolation import users_aws_settings

    over = new_event()
    # These would outrank AWS_ENDPOINT_URL, and send a client to real AWS after all.
    outranking = [name for name in users_aws_settings() if "ENDPOINT_URL" in name]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: over.set())
    try:
        with isolated_sandbox(scenario, port) as box:
            print(f"# The sandbox is serving at {box.url} until you stop it. In another shell:")
            print("unset AWS_PROFILE AWS_SESSION_TOKEN", *map(shlex.quote, outranking))
            for name, value in box.environment().items():
                print(f"export {name}={shlex.quote(value)}")
            sys.stdout.flush()
            over.wait()
            list_stand_ins(box)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        problem = Problem("--port", None, f"{port}: {error.strerror}.", "Choose another port.")
        raise InputError(problem) from None
    return 0
