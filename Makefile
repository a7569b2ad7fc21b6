# The version in .python-version has a wheel of every dependency. A later one works too, given a C compiler.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3; do $$name -c "" 2>/dev/null && break; done; echo $$name)
BIN = .venv/bin

.PHONY: demo test lint coverage generate constraints

demo: .venv/installed
	$(BIN)/nonresponse demo --out demo-results

test: .venv/installed-test
	$(BIN)/python -c "import nonresponse; nonresponse.weight"
	$(BIN)/python -m pytest -n auto $(PYTEST_OPTIONS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

coverage: .venv/installed-test
	$(BIN)/python -m pytest -n auto --cov $(PYTEST_OPTIONS)

generate: .venv/installed-lint
	$(BIN)/python tools/generate.py

# Pins the latest versions for CI.
constraints:
	$(PYTHON) -m venv --clear .venv/constraints
	.venv/constraints/bin/python -m pip install --quiet "pip>=25.1"
	.venv/constraints/bin/python -m pip install --quiet --editable ".[cluster]" --group test --group lint
	.venv/constraints/bin/python -m pip list --format=freeze --exclude-editable --exclude pip > .ci/constraints.txt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Dependency groups need pip 25.1.
.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[cluster]" --group $*
	touch $@
