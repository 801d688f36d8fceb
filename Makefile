PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
# The install compiles no bytecode, so let each module's first import keep its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-all lint check-install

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

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-install:
	tests/install.sh
