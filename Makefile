PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-fast lint

# make run                               the demo archive
# make run ARCHIVE=path [STORE=path]     your own footage
# The shell, not make, expands the paths, so they may hold spaces and quotes.
run: .venv/installed
	@archive="$${ARCHIVE:-out/demo}"; \
	store="$${STORE:-out/$$(basename "$$archive")-store}"; \
	[ -n "$$ARCHIVE" ] || $(BIN)/nightsift demo "$$archive" || exit; \
	$(BIN)/nightsift run --store "$$store" -- "$$archive"; status=$$?; \
	case $$status in 0|3) echo; $(BIN)/nightsift events --store "$$store" --limit 10;; esac; \
	exit $$status

# Spinning OpenMP threads would starve the other test process.
test: .venv/installed-dev
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist worksteal

test-fast: .venv/installed-dev
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nightsift needs Python 3.11 or newer: make PYTHON=python3.11")'
	@echo "Installing into .venv (a few minutes, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet -r requirements.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	@$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@
