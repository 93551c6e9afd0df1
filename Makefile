PYTHON ?= $(shell command -v python$(file < .python-version) || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo workstation test test-unit lint pins schemas docs

demo: .venv/has-device-side
	$(BIN)/edge demo $(SOURCE)

workstation: .venv/has-everything

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# Needs no PyTorch, no external program and no real photos.
test-unit: .venv/has-unit-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/unit

lint: .venv/has-everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/has-device-side
	$(BIN)/python -m edge.protocol.schemas docs/schemas

docs: .venv/has-everything
	$(BIN)/python docs/generate_reference.py

# Needs uv. Keeps the pins that still fit pyproject.toml.
pins:
	uv pip compile pyproject.toml --extra dev --extra tflite-converter --universal --python-version 3.10 --no-header --no-annotate --quiet -o constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-device-side: pyproject.toml constraints.txt $(wildcard systemd/*) | $(BIN)/pip
	@echo "Installing the device side into .venv"
	@$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/has-unit-tests: pyproject.toml constraints.txt $(wildcard systemd/*) | $(BIN)/pip
	@echo "Installing the device side and the unit test tools into .venv"
	@$(INSTALL) --constraint constraints.txt --editable ".[unit-tests]"
	@touch $@ .venv/has-device-side

.venv/has-everything: pyproject.toml constraints.txt $(wildcard systemd/*) | $(BIN)/pip
	@echo "Installing training, export and test tools into .venv (about 7 GB with PyTorch)"
	@$(INSTALL) --no-deps --requirement constraints.txt --editable .
	@touch $@ .venv/has-device-side .venv/has-unit-tests
