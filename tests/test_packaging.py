"""What is installed is what is in the checkout."""

import shutil
import subprocess
import sys
import zipfile

from support.paths import ROOT

PACKAGES = ("blueprints", "cli", "deployments", "flows", "reports", "sandbox", "tasks")


def test_the_wheel_holds_every_source_and_data_file(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pyc*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {
        f"phasegate/{path.relative_to(source)}"
        for package in PACKAGES
        for path in (source / package).rglob("*")
        if path.is_file()
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == wanted
