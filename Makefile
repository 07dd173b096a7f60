PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test targets lint docs bench

demo: $(VENV)/.with-jit
	$(BIN)/catlass-py demo

# Many tests start Python anew, and each would compile the package where bytecode is not written.
test: $(VENV)/.with-dev
	$(BIN)/python -m compileall -q catlass_py
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

# TARGETS=short runs only the part that CI has time for.
targets: $(VENV)/.with-dev | build/arm
	$(BIN)/python -m compileall -q catlass_py tests/codegen tests/targets
	$(BIN)/pytest tests/targets/every_target.py -k "$(TARGETS)"

build/arm: | $(VENV)/.with-dev
	tests/targets/install_arm.sh $(BIN)/python $@

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files -z '*.h' '*.hpp' '*.cpp' | xargs -0 $(BIN)/clang-format --dry-run -Werror

# The manual as a site, in build/site. A broken link fails it. It needs Python 3.11 or newer.
docs: $(VENV)/.with-dev
	$(BIN)/python -m docs.site
	$(BIN)/zensical build --clean --strict

bench: $(VENV)/.with-bench
	$(BIN)/python benchmarks/peers.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, renewed when the requirements change.
$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
