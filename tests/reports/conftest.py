import subprocess

import pytest

from phasegate.cli.main import run


@pytest.fixture
def command(site, monkeypatch, capsys):
    """Runs phasegate in this process, on the site."""
    for name, text in site.environment().items():
        monkeypatch.setenv(name, text)
    monkeypatch.chdir(site.folder)

    def command(*arguments):
        capsys.readouterr()
        return subprocess.CompletedProcess(arguments, run(arguments), *capsys.readouterr())

    return command
