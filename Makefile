PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# DVC starts each stage with `python`, which must be this environment's.
export PATH := $(CURDIR)/$(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run test install

run: install
	$(BIN)/dvc repro

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# As pip does for other packages. Where Python may not write bytecode, each stage would compile it.
install: $(INSTALLED)
	$(BIN)/python -m compileall -q pipeline

# torch goes first and alone, so that pip takes a build of the tested version that is at hand.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
