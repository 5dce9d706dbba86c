# nutpie has no build for Python 3.15 yet.
PYTHON ?= $(shell command -v python3.14 || echo python3)
BIN = .venv/bin

.PHONY: demo test slow lint manual benchmarks

demo: .venv/installed  ## Run the survival study, into results/survival
	$(BIN)/misspec run survival

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not manual and not slow"

slow: .venv/installed-dev  ## The tests that run whole studies or long chains
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

manual: .venv/installed-dev  ## Run the examples in the README, the docs and the notebooks
	$(BIN)/pytest -q -n 2 -m manual

benchmarks: .venv/installed-dev  ## The measured figures in the docs. Allow three hours on two cores.
	for name in per_fit hierarchical accuracy end_to_end jobs scaling sampler_cases hierarchy_cases kills effect_scans effect_tables designs headline repairs misfit_check; do \
	  PYTHONPATH=tests $(BIN)/python benchmarks/$$name.py || exit 1; done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || { \
	  echo "misspec needs Python 3.14, and '$(PYTHON)' is older or missing. Name another, as in: make $(MAKECMDGOALS) PYTHON=/path/to/python3.14" >&2; \
	  exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
