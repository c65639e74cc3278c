# Each target installs what it needs into the virtual environment $(VENV).
# The default interpreter is that of .python-version if it runs, and otherwise python3.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder --maxprocesses 4

.PHONY: bench docs reproduce test speed verify-results

bench: $(VENV)/.installed
	$(BIN)/intentgym bench $(ARGS)

reproduce: $(VENV)/.installed
	$(BIN)/intentgym reproduce $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) -m 'not verify_results' $(ARGS)

verify-results: $(VENV)/.installed-dev
	$(PYTEST) -m verify_results $(ARGS)

docs: $(VENV)/.installed-dev
	$(BIN)/python docs/generate_reference.py

speed: $(VENV)/.installed-dev $(VENV)/environments/peers/.installed $(VENV)/environments/gymnax/.installed
	$(BIN)/python -m performance $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[rl,cluster,play]' --group dev
	touch $@

# The speed peers, with one environment for each dependency group.
$(VENV)/environments/%/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --group $*
	touch $@
