"""Starting and ending the user's programs, for `command` gates and for actions."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

from phasegate.tasks.control.errors import Failure
from phasegate.tasks.run.step_run import StepRun

_PROFILE = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN")
# SDKs differ in whether a profile or the keys come first, so two identities must never be mixed.
_IDENTITY = (*_PROFILE, *_KEYS, "AWS_CREDENTIAL_EXPIRATION")


def variables_for(step: StepRun, own: Mapping[str, str]) -> dict[str, str]:
    """A program's environment, in the step's account and region unless its `own` names others."""
    names_an_identity = not own.keys().isdisjoint([*_PROFILE, "AWS_ACCESS_KEY_ID"])
    keys = {} if names_an_identity else step.aws.session.role_keys()
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN") if keys else ():
        step.secrets.hide(keys[name])
    stale = _IDENTITY if keys or names_an_identity else ()
    inherited = {name: text for name, text in os.environ.items() if name not in stale}
    region = own.get("AWS_REGION") or own.get("AWS_DEFAULT_REGION") or step.aws.region
    return inherited | keys | {"AWS_REGION": region, "AWS_DEFAULT_REGION": region} | dict(own)


def start(
    step: StepRun, arguments: Sequence[str], variables: Mapping[str, str], output: IO[bytes]
) -> "subprocess.Popen[bytes]":
    """It gets a session of its own, so that a Ctrl-C does not reach it."""
    if (kept := step.blueprint.files.as_kept(arguments)) != list(arguments):
        step.log.warn_once("A program has changed since the promotion began, and is run as it was.")
    try:
        return subprocess.Popen(
            kept,
            cwd=step.blueprint.path.parent,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise Failure(
            f"The command {arguments[0]} cannot be started: {error}. "
            "Check that it is installed and executable."
        ) from None


def kill(process: "subprocess.Popen[bytes]") -> None:
    """With all that it has started. One that has ended is left alone."""
    if process.poll() is None:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
