"""The `phasegate` command: finds the subcommand, and turns errors into exit statuses."""

import gc
import sys
from collections.abc import Sequence
from dataclasses import asdict

from cyclopts import App, CycloptsError, Group

from phasegate.blueprints.problems import InputError
from phasegate.blueprints.suggested_commands import environment_in, naming_environment
from phasegate.cli import streams
from phasegate.cli.output import print_json
from phasegate.runtime.memory import fit_threads_to_limit
from phasegate.tasks.control.errors import OUT_OF_MEMORY, Failure, Locked, Stopped

# The commands, as --help groups and describes them. Each one's module is imported when it is used.
COMMANDS = {
    "Write a blueprint": {
        "init": "Write a blueprint around your templates.",
        "validate": "List every problem in a blueprint.",
        "check": "Find deployment hazards in templates.",
        "render": "Show the templates as they will be sent.",
        "graph": "Draw the steps as a Mermaid graph.",
        "schema": "Print the JSON Schema, for editors.",
    },
    "Deploy it": {
        "selftest": "Try our beliefs about AWS in your account.",
        "plan": "Show what a deploy would change.",
        "deploy": "Deploy, or resume an interrupted run.",
        "promote": "Take a release through the waves.",
        "status": "Show how the stacks stand.",
        "rollback": "Undo the last deploy.",
        "action": "Say how an interrupted action ended.",
        "recover": "Continue a rollback that failed.",
        "destroy": "Delete the stacks.",
    },
    "Operate it": {
        "serve": "Serve blueprints as Prefect deployments.",
        "register": "Put the deployments on a Prefect work pool.",
        "trigger": "Start a run through Prefect's API.",
        "approve": "Answer an approval gate.",
        "rehearse": "Build, time and tear down a recovery copy.",
        "report": "Write a run as HTML, Markdown or JSON.",
        "iam": "Print the IAM policy that a blueprint needs.",
        "runs": "List past runs, or prune old ones.",
        "unlock": "Take the lock from its holder.",
    },
    "Try it without AWS": {
        "simulate": "Try a change under kills and faults.",
        "demo": "Run an example.",
        "sandbox": "Serve a local stand-in for AWS.",
    },
}
_NEVER_ASK = {
    *COMMANDS["Write a blueprint"],
    *("plan", "status", "report", "iam", "simulate", "demo"),
}


def _version() -> str:
    from importlib.metadata import version

    return version("phasegate")


def _app() -> App:
    app = App(
        name="phasegate",
        help="Staged AWS deployments: boot in parallel, gate on real readiness.",
        version=_version,
        help_format="plaintext",
        result_action="return_value",
    )
    for position, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=position)
        for order, (name, summary) in enumerate(commands.items()):
            target = f"phasegate.cli.commands.{name}:{name}"
            app.command(target, name=name, group=group, help=summary, sort_key=order)
    return app


def run(arguments: Sequence[str]) -> int:
    # Scripts may pass --yes to every command, though some have no question to answer.
    if arguments and arguments[0] in _NEVER_ASK:
        arguments = [argument for argument in arguments if argument not in ("--yes", "-y")]
    try:
        return _app()(list(arguments), exit_on_error=False) or 0
    except CycloptsError:
        return 2  # cyclopts has printed the error.
    except InputError as error:
        problems = [asdict(problem) for problem in error.problems]
        return _report(2, error, arguments, problems=problems)
    except Locked as error:
        return _report(3, error, arguments)
    except (Failure, Stopped) as error:
        return _report(1, error, arguments)
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        return _report(1, Stopped(OUT_OF_MEMORY), arguments)


def _report(status: int, error: Exception, arguments: Sequence[str], **more: object) -> int:
    text = naming_environment(str(error), environment_in(arguments))
    print(text, file=sys.stderr)
    if "--json" in arguments:
        print_json({"error": text, **more})
    return status


def main() -> None:
    # Garbage collection would take two fifths of Prefect's import time, and free nothing.
    gc.set_threshold(500_000)
    streams.guard()
    fit_threads_to_limit()
    status = run(sys.argv[1:])
    if streams.has_lost(sys.stdout):
        status = status or 5  # Not 1, which a script would take for a failed deployment.
    gc.freeze()  # This skips the last collection, as Python exits.
    sys.exit(status)
