PYTHON ?= python3
BIN := .venv/bin
INSTALL := .ci/install .venv --constraint constraints.txt --editable
export PYTHON
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-with-tools bytecode lint tools histories test-thorough test-workers test-install bench

demo: .venv/installed
	$(BIN)/phasegate demo

# Some tests mostly wait, so there are more workers than cores. tests/support/workers.py decides
# which tests share a worker, and which start first.
test: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 3 --dist loadgroup --no-loadscope-reorder

test-with-tools: tools bytecode
	$(MAKE) --no-print-directory test

# In a fresh checkout, each worker would compile all that it imports. The tests report any error.
bytecode: .venv/installed-dev
	$(BIN)/pytest --collect-only >/dev/null || true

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

bench: .venv/installed-dev .tools/sceptre/bin/sceptre .tools/cdk/node_modules/.bin/cdk
	$(BIN)/python -m benchmarks.run $(WORK)

.tools/sceptre/bin/sceptre:
	.ci/install .tools/sceptre 'sceptre==4.7.*'

.tools/cdk/node_modules/.bin/cdk:
	npm install --prefix .tools/cdk --no-audit --no-fund aws-cdk@2.1149.0

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "phasegate needs Python 3.11 or later. Name one with PYTHON=.")'
	$(PYTHON) -m venv --without-pip .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
