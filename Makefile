# `make studio` and `make test` need only Python 3.11 or newer: they install the rest into .venv.

PYTHON ?= python3
VENV ?= .venv
# Many tests wait for a server, so three at once suit two cores.
JOBS ?= 3
BIN := $(VENV)/bin

.PHONY: studio quick test lint install install-dev

# Your own images: make studio ARGS="photos/ --labels Person,Car"
studio: install
	$(BIN)/insightseg studio $(ARGS)

quick: install-dev
	$(BIN)/pytest -n $(JOBS) -m "not slow" tests/learning tests/engine tests/memory tests/released

# Some of the tests: make test ARGS=tests/files
test: install-dev
	$(BIN)/pytest -n $(JOBS) $(ARGS)

lint: install-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@ $(VENV)/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
