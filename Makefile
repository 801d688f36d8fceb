PYTHON ?= python3
BIN := .venv/bin
SERIAL := OMP_NUM_THREADS=1 $(BIN)/pytest
# xdist would leave the files with the fewest tests to the end, and those are the longest.
PYTEST := $(SERIAL) --numprocesses 2 --dist loadfile --no-loadscope-reorder
# The install compiles no bytecode, so let each module's first import keep its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-arviz-1 test-floors test-all lint check-install

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev,deep,distributed,formats]"
	$(BIN)/python -c "from pgmm import AspectModel, GrammarModel"
	touch $@

demo: install
	$(BIN)/pgmm demo

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

# ArviZ 1.x asks for Python 3.12, where torch would be a second download. It runs on 3.11 too.
test-arviz-1: install
	$(BIN)/python -m pip install --quiet --upgrade --ignore-requires-python --no-deps --target .venv/arviz-1 "arviz>=1.3,<1.4" "arviz-base>=1.3,<1.4" "arviz-stats>=1.3,<1.4" "arviz-plots>=1.3,<1.4"
	PYTHONPATH=.venv/arviz-1 $(BIN)/python -c "import arviz; assert arviz.__version__[0] == '1'"
	PYTHONPATH=.venv/arviz-1 $(SERIAL) tests/diagnostics

test-floors:
	tests/floors.sh

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-install:
	tests/install.sh
