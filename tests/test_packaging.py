"""What is installed is what is in the checkout, with the dependencies that it needs."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions, version

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from support.paths import ROOT

PACKAGES = (
    "blueprints",
    "cli",
    "deployments",
    "flows",
    "reports",
    "runtime",
    "sandbox",
    "simulator",
    "tasks",
)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REASONS = {
    "flask": "moto's WSGI app imports it, and moto's own extra for that brings much more.",
    "flask-cors": "moto's WSGI app imports it too.",
}


def by_name(requirements):
    return {canonicalize_name(one.name): one for one in map(Requirement, requirements)}


def imported_modules():
    """The top-level names, including those imported within functions."""
    names = set()
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    names.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.level == 0:
                    names.add(node.module)
    return {name.partition(".")[0] for name in names}


def imported_distributions():
    """A module that is not installed is reported under its own name."""
    providers = packages_distributions()
    third_party = imported_modules() - sys.stdlib_module_names - {"phasegate"}
    return {
        canonicalize_name(distribution)
        for module in third_party
        for distribution in providers.get(module, [module])
    }


def test_every_third_party_import_is_a_declared_dependency():
    declared = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["sam"]]
    assert imported_distributions() - by_name(declared).keys() == set()


def test_every_declared_dependency_is_imported_or_has_a_reason():
    declared = by_name(PROJECT["dependencies"]).keys()
    assert declared - imported_distributions() - REASONS.keys() == set()
    assert REASONS.keys() <= declared


def test_the_constraints_are_plain_pins_within_the_declared_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [line for line in lines if not line.startswith("#")]
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    versions = {canonicalize_name(name): pin for name, pin in (one.split("==") for one in pins)}
    declared = by_name(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"])
    del declared["setuptools"]  # `pip freeze` leaves it out.
    for name, requirement in declared.items():
        assert versions[name] in requirement.specifier, name


def test_prefect_is_held_to_the_tested_release_and_its_patches():
    """`serve` and the embedded server use internals that have changed between patch releases."""
    allowed = by_name(PROJECT["dependencies"])["prefect"].specifier
    major, minor, patch = Version(version("prefect")).release
    older = f"{major}.{minor}.{patch - 1}" if patch else f"{major}.{minor - 1}.99"
    assert list(allowed.filter([older, f"{major}.{minor + 1}.0"])) == []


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
