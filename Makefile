PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
export PYTHON
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint tools histories test-thorough test-workers test-install bench

demo: .venv/installed
	$(BIN)/phasegate demo

# Most tests spend their time waiting on the sandbox, so there are more workers than cores.
# Files run in their own order: sorted by size, those that start Prefect would all run at the end.
test: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/typecheck

# Other people's programs that some tests run. Without them, those tests skip.
tools:
	for tool in .ci/tools/*; do $$tool || exit; done

# `make histories SEED=7` replays one.
histories: .venv/installed-dev
	$(BIN)/python -m phasegate.simulator.histories $(if $(SEED),--seed $(SEED))

test-thorough: export PHASEGATE_TEST_THOROUGH=1
test-thorough: test

test-workers: .venv/installed-dev
	$(BIN)/python tests/deployments/two_workers.py

test-install:
	tests/install.sh

bench: .venv/installed-dev .tools/sceptre/bin/sceptre
	$(BIN)/python -m benchmarks.run $(WORK)

.tools/sceptre/bin/sceptre:
	$(PYTHON) -m venv .tools/sceptre
	.tools/sceptre/bin/pip install --quiet 'sceptre==4.7.*'

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "phasegate needs Python 3.11 or later. Name one with PYTHON=.")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
