# Each target does its own set-up, into .venv. Written for GNU make 3.81, which macOS has.

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$python $(NEW_ENOUGH) 2>/dev/null && echo $$python && break; done)
# Test processes. Tests spend much of their time waiting for servers, so three keep two cores busy.
JOBS ?= 3
BIN = .venv/bin
INSTALL = $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraints constraints.txt --editable
LINKS = $(addprefix .links/purveyor/,schemas models streams ops)

.PHONY: demo install test lint faults bench constraints

demo: install
	@$(BIN)/purveyor demo $(ARGS)

install: .venv/.with-base

test: .venv/.with-dev
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.with-dev $(LINKS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/.with-dev
	$(BIN)/python -m tests.faults $(ARGS)

bench: .venv/.with-bench
	$(BIN)/python -m benchmarks.stream $(ARGS)

# Keeps the pins that still fit; ARGS=--upgrade moves them all.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "Purveyor needs Python 3.11 or later. Name one with: make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.with-base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	@$(BIN)/python -m compileall -q schemas models streams ops
	@touch $@

.venv/.with-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) ".[dev]"
	@$(BIN)/python -m compileall -q schemas models streams ops
	@touch $@ .venv/.with-base

.venv/.with-bench: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) ".[dev,bench]"
	@touch $@ .venv/.with-dev .venv/.with-base

# The four folders install as purveyor.*; mypy and editors find them under that name here.
.links/purveyor/%:
	@mkdir -p $(@D)
	ln -s ../../$* $@
