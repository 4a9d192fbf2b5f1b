PYTHON ?= python3
BIN := .venv/bin

# LightGBM needs the system's OpenMP library (libgomp1). Where that is missing, scikit-learn's copy stands in.
OPENMP := $(CURDIR)/.venv/openmp
export LD_LIBRARY_PATH := $(if $(LD_LIBRARY_PATH),$(LD_LIBRARY_PATH):)$(OPENMP)
FIND_OPENMP = $(BIN)/python -c 'import ctypes; ctypes.CDLL("libgomp.so.1")' 2>/dev/null || \
	{ mkdir -p "$(OPENMP)" && cp .venv/lib/*/site-packages/scikit_learn.libs/libgomp* "$(OPENMP)/libgomp.so.1"; }

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/eventflow run concrete

test: .venv/installed-dev tests/agents/node_modules/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	@$(FIND_OPENMP)
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@$(FIND_OPENMP)
	@touch $@ .venv/installed

# The pinned coding agents. Without them their tests are skipped, except in CI.
tests/agents/node_modules/installed: tests/agents/package.json
	@if command -v npm >/dev/null; then \
		npm install --prefix tests/agents --ignore-scripts --no-package-lock --no-audit --no-fund --silent && \
		touch $@ || echo "The coding agents could not be installed."; \
	fi
