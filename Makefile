# Needs only Python 3.14 and make. Everything is installed into .venv.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Each process runs whole studies on Ray, so memory sets the limit. JOBS=0 runs the tests in one.
JOBS ?= logical --maxprocesses 4
PYTEST = $(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal
# uv installs several times faster than pip, but does not read which index pip was told to use.
INDEX = $(or $(PIP_INDEX_URL),$(shell $(PYTHON) -m pip config get global.index-url 2>/dev/null))
# Where Python may not cache bytecode, every process would compile torch anew.
COMPILE = $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)

.PHONY: install demo test test-quick test-all gpu-check lint

install: .venv/installed

demo: install
	$(BIN)/sergrid demo

test: install
	$(PYTEST) -m 'not extended'

test-quick: install
	$(PYTEST) -m 'not (ray or browser or hub or slow or extended)'

test-all: install
	$(PYTEST)

# BIN=... names the folder of a Python that has sergrid already, as on a GPU image. Nothing is then installed.
gpu-check: $(if $(filter .venv/bin,$(BIN)),install)
	$(BIN)/python -m benchmarks.gpu_check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml .python-version
	@command -v $(PYTHON) >/dev/null || { echo 'sergrid needs $(PYTHON). Name yours with: make PYTHON=...'; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	@$(if $(INDEX),UV_DEFAULT_INDEX='$(INDEX)') $(BIN)/uv pip install --quiet --python $(BIN)/python $(COMPILE) --editable '.[dev]'
	touch $@
