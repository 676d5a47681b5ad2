PYTHON ?= python3
VENV ?= .venv
TORCH_VENV := .tools/torch
UV_VENV := .tools/uv
BIN := $(VENV)/bin

.PHONY: demo test lint faults bench wheels servers

demo: $(VENV)/.installed
	$(BIN)/etl demo etl-demo

test: $(VENV)/.dev servers
	PATH="$(abspath .tools/bin):$$PATH" $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

faults: $(VENV)/.dev $(TORCH_VENV)/.installed servers
	PATH="$(abspath .tools/bin):$$PATH" ETL_FAULTS=all $(BIN)/pytest -n 2 --dist worksteal -rP --show-capture=stdout \
		-o python_files="test_*.py check_*.py" --ignore tests/check_trainers.py $(ARGS)
	PATH="$(abspath .tools/bin):$$PATH" $(TORCH_VENV)/bin/pytest tests/faults/with_torch.py

bench: $(VENV)/.dev servers
	PATH="$(abspath .tools/bin):$$PATH" $(BIN)/python -m benchmarks $(ARGS)

wheels: $(UV_VENV)/.installed
	$(UV_VENV)/bin/python scripts/check_wheels.py $(UV_VENV)/bin/uv

servers:
	@scripts/servers.sh .tools

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[web]'
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev,web]'
	$(BIN)/python -m pip install -q -c constraints.txt --no-deps trl  # only for its chat templates
	touch $@

# Apart from the other tests, which must pass without torch.
$(TORCH_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install -q -c constraints.txt -e '.[dev,models]' 'transformers[serving]' requests
	touch $@

$(UV_VENV)/.installed:
	$(PYTHON) -m venv $(UV_VENV)
	$(UV_VENV)/bin/python -m pip install -q uv
	touch $@
