PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest
GPU_PYTHON_VERSION ?= 3.12
DEMO := runs/demo-$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: demo test test-lowest bench gpu-check gpu-wheels install lint docs

demo: .venv/.has-base
	$(BIN)/python train.py experiment=joint_cd_cc_qa data=generated run_dir=$(DEMO) $(OVERRIDES)
	$(BIN)/changewise evaluate $(DEMO) split=test
	@test ! -t 1 || $(BIN)/python -m webbrowser "file://$(abspath $(DEMO))/evaluations/test/report.html"

test: .venv/.has-test
	$(BIN)/pytest -m "not real_data and not slow" --numprocesses 2 --dist worksteal

# The same tests with each package at its lowest declared version. Those need Python 3.11.
test-lowest:
	test -x $(LOWEST)/bin/pip || $(PYTHON) -m venv $(LOWEST)
	.ci/floors >$(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --requirement $(LOWEST)/floors.txt --editable .
	$(LOWEST)/bin/pytest -m "not real_data and not slow" --numprocesses 2 --dist worksteal

bench: .venv/.has-base
	$(BIN)/python -m benchmarks.speed

gpu-check:
	.ci/gpu-check

# Hydra's parser is published only as source, and is plain Python.
gpu-wheels:
	rm -rf .wheels
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir .wheels antlr4-python3-runtime==4.9.3
	$(PYTHON) -m pip download --quiet --no-deps --dest .wheels --requirement .ci/gpu-wheels.txt \
	    --python-version $(GPU_PYTHON_VERSION) --platform manylinux2014_x86_64 \
	    --platform manylinux_2_28_x86_64
	@du -sh .wheels

install: .venv/.has-dev

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

docs: .venv/.has-docs
	$(BIN)/mkdocs build --strict
	@echo "Open site/index.html. To search it too, run $(BIN)/mkdocs serve."

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out base,$*),[$*])"
	@touch $@
