PYTHON ?= python3
FOR_PYTHON ?= 3.15
FOR_PROCESSOR ?= x86_64
BIN := .venv/bin

.PHONY: run test quick lint bench pack

run: .venv/installed
	$(BIN)/asv run "v0.4.30 v0.5.0" --bench segment_sum.SegmentSum --bench 'loops.Scan\.'
	$(BIN)/asv compare v0.4.30 v0.5.0 --only-changed
	$(BIN)/asv publish

test: lint
	$(BIN)/python -m compileall -q src  # or each of many commands would compile it, where bytecode is turned off
	$(BIN)/pytest --numprocesses=auto --maxprocesses=2 --dist=loadfile --no-loadscope-reorder  # so the short unit tests come last

quick: .venv/installed-dev
	$(BIN)/pytest tests/unit

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m bench $(PARTS)

pack: .venv/installed
	$(BIN)/python -m pack --python $(FOR_PYTHON) --processor $(FOR_PROCESSOR)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
