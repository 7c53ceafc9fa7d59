"""Writes the golden files and the journals of a release that has none yet.

    cd tests && ../.venv/bin/python -m support.released.recorder COMMIT

Only the code of that commit is run as phasegate. The checkout supplies the blueprints, and the
sandbox that the release talks to. Files that exist are never written again.
"""

import getpass
import json
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

import conftest  # noqa: F401 - it keeps this process on loopback, with dummy keys

from support.released import journals, surface, templates, traces
from support.released.comparison import GOLDEN, JOURNALS
from support.released.programs import RELEASES, Program, unpack
from support.released.service import Service
from support.servers import prefect_server_at
from support.site import Site

# Prefect stores events and task runs in the background, and nothing says when it has them all.
_DELIVERY_SECONDS = 15


def as_json(document, indent=""):
    """A part that fits on a line gets one line, which keeps the files short."""
    flat, deeper = json.dumps(document), indent + " "
    if len(flat) <= 90 or not isinstance(document, dict | list):
        return flat
    if isinstance(document, list):
        rows, brackets = [as_json(one, deeper) for one in document], "[]"
    else:
        rows = [f"{json.dumps(key)}: {as_json(one, deeper)}" for key, one in document.items()]
        brackets = "{}"
    return f"{brackets[0]}\n{deeper}" + f",\n{deeper}".join(rows) + f"\n{indent}{brackets[1]}"


def on_new_site(scratch, look):
    with Site(tempfile.mkdtemp(dir=scratch)) as site:
        return look(site)


def template_files(program, scratch):
    files, summaries = {}, {}
    for blueprint in templates.BLUEPRINTS:
        for step, text in templates.render(program, scratch / blueprint, blueprint).items():
            summaries[f"{blueprint}/{step}"] = templates.summary(text)
            if step in templates.IN_FULL:
                files[f"{step}.txt"] = text
    return files | {"templates.json": summaries}


def service_files(program, scratch, url):
    with Service(program, scratch, url) as service:
        service.play()
        time.sleep(_DELIVERY_SECONDS)
        held = {name: service.look(name) for name in service.subjects()}
        entry_points = [one["entrypoint"] for one in held["deployments"].values()]
        return {
            "prefect.json": held,
            "flow-documents.json": service.documents(),
            "python.json": surface.python_names(program, scratch, entry_points),
        }


def other_files(program, scratch):
    commands = surface.command_names(program, scratch)
    return {
        "aws.json": {
            name: on_new_site(scratch, lambda site, trace=trace: trace(program, site))
            for name, trace in traces.TRACES.items()
        },
        "commands.json": {
            "names": commands,
            "arguments": {
                name: surface.arguments_of(program, scratch, name)
                for name in commands
                if not name.startswith("-")
            },
        },
        "blueprint-keys.json": surface.blueprint_keys(program, scratch),
        "documents.json": {
            name: on_new_site(
                scratch, lambda site, name=name: surface.document_fields(program, site, name)
            )
            for name in surface.DOCUMENTS
        },
    }


def write_journals(program, scratch, folder):
    for name, play in journals.JOURNALS.items():
        with Site(scratch / name) as site:
            play(program, site)
        [state] = site.home.glob("*/*/*")
        shutil.copytree(state, folder / name, ignore=shutil.ignore_patterns(".*"))


def check_is_anonymous(folder, scratch):
    private = (str(scratch), str(Path.home()), f"{getpass.getuser()}@", f"@{socket.gethostname()}")
    for file in folder.rglob("*"):
        if file.is_file() and (found := [one for one in private if one in file.read_text()]):
            sys.exit(f"{file.relative_to(folder)} would give away {found[0]}.")


def record(release, scratch):
    drafts = scratch / "drafts"
    for folder in (drafts / "golden", scratch / "server"):
        folder.mkdir(parents=True)
    with (
        prefect_server_at(scratch / "server") as url,
        Program(unpack(release, scratch / "release"), scratch, url) as program,
    ):
        files = template_files(program, scratch) | other_files(program, scratch)
        files |= service_files(program, scratch, url)
        write_journals(program, scratch, drafts / "journals")
    for name, content in files.items():
        text = content if isinstance(content, str) else as_json(content) + "\n"
        (drafts / "golden" / name).write_bytes(text.encode())
    check_is_anonymous(drafts, scratch)
    number = json.loads(next(drafts.rglob("runs/[0-9]*.json")).read_text())["format"]
    shutil.copytree(drafts / "golden", GOLDEN / release)
    shutil.copytree(drafts / "journals", JOURNALS / f"format-{number}" / release)


if __name__ == "__main__":
    [commit] = sys.argv[1:]
    if commit not in RELEASES:
        sys.exit(f"{commit} is not a release. Add it to RELEASES first.")
    if (GOLDEN / commit).exists():
        sys.exit(f"{commit} has its golden files already, and they are never regenerated.")
    with tempfile.TemporaryDirectory() as temporary:
        record(commit, Path(temporary).resolve())
