PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-all test-gpu lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("archbench needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/archbench run suites/quickstart.yaml

test: install
	$(BIN)/pytest -m 'not slow'

test-all: install
	$(BIN)/pytest $(PYTEST_ARGS)

# The suite comes first: it fails without a GPU, where the tests would only skip.
test-gpu: install
	$(BIN)/archbench run suites/quickstart.yaml --device cuda --fresh accuracy,latency --out reports/quickstart-gpu
	$(BIN)/pytest -m cuda

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
