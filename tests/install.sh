#!/bin/sh
# Installs the last commit from a wheel and from a git URL, outside the checkout, and follows the
# README and the tutorial in a folder that has its own `tasks` and `flows` packages.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PREFECT_API_URL AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION
export AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing
export AWS_ENDPOINT_URL=http://127.0.0.1:9
export PHASEGATE_HOME="$scratch/state" PREFECT_HOME="$scratch/prefect"

"${PYTHON:-python3}" -m venv env
pip() { "$scratch/env/bin/pip" --quiet "$@"; }
phasegate() { "$scratch/env/bin/phasegate" "$@"; }
git clone --quiet "$root" clone
pip wheel --no-deps --wheel-dir wheels ./clone

mkdir -p project/tasks project/flows
echo 'raise SystemExit("shadowed")' | tee project/tasks/__init__.py >project/flows/__init__.py
cd project
export PYTHONPATH="$PWD"

pip install --constraint "$root/constraints.txt" ../wheels/phasegate-*.whl
phasegate demo

cp "$root/tests/docs_files/README/db.yaml" server.yaml
phasegate init server.yaml
phasegate check .
phasegate plan --sandbox
phasegate deploy --sandbox
phasegate report --output report.html
test -s report.html

mkdir ../tutorial
(cd ../tutorial && PATH="$scratch/env/bin:$PATH" python "$root/tests/tutorial.py" && test -s promotion.html)

pip uninstall --yes phasegate
pip install "git+file://$root"
phasegate demo
echo "Both installs work."
