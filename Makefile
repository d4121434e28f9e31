# Both commands set themselves up on first use. They need Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint gpu setup

run: .venv/.installed
	$(BIN)/draftrace serve $(ARGS)

test: .venv/.installed-dev
	$(BIN)/python -m scripts.install_browser
	$(BIN)/pytest $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

gpu: .venv/.installed-dev
	$(BIN)/pytest -m gpu
	$(BIN)/python -m scripts.measure_gpu

setup: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --editable ".[dev]"
	touch $@
