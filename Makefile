# The version in .python-version, for which onnxruntime has a wheel, if it is installed.
PINNED_PYTHON := python$(shell cat .python-version)
SYSTEM_PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
PYTHON_311 ?= python3.11
PYTHON_315 ?= python3.15
VENV ?= .venv
PYTHON := $(VENV)/bin/python

# Stamp files: the virtual environment has the runtime dependencies, or also the `test` extra.
RUNTIME := $(VENV)/.runtime
TOOLS := $(VENV)/.tools

.PHONY: demo test test-py311 test-py315 golden lint

demo: $(RUNTIME)
	@$(VENV)/bin/edgeverify demo

# More workers than cores, since many tests only wait for audio in real time.
test: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses 4 --dist worksteal $(PYTEST_OPTIONS)

# The oldest and the newest supported Python, each in its own virtual environment: the demo, and the tests that need no
# corpus, torch or downloaded model.
test-py311 test-py315: test-py%:
	$(MAKE) demo test VENV=build/venv-py$* SYSTEM_PYTHON=$(PYTHON_$*) \
		PYTEST_OPTIONS='-m "not corpus and not torch and not campplus"'

# The model for the tests marked `campplus`: the published file or, where the hub is unreachable, an export of the same
# weights, which needs torch and onnx.
build/campplus.onnx: | $(TOOLS)
	mkdir -p build
	{ $(VENV)/bin/edgeverify model install campplus --state build/hub && cp build/hub/models/*.onnx $@.partial; } || \
		{ $(PYTHON) -m pip install --quiet --disable-pip-version-check --editable '.[train]' onnx && \
		$(PYTHON) ../shared/export_campplus.py $@.partial; }
	mv $@.partial $@

# Records tests/golden/*.json from the working tree. Needs the corpus and PulseAudio.
golden: $(TOOLS)
	$(PYTHON) -m tests.golden.recorder

# mypy also checks the training code, so it needs the `train` extra.
lint: $(TOOLS)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(VENV)/bin/lint-imports --no-cache --no-logo
	$(PYTHON) -m mypy

# The target is pip, since Debian's Python creates bin/python and then fails if python3-venv is missing.
$(VENV)/bin/pip:
	$(SYSTEM_PYTHON) -m venv $(VENV)

$(RUNTIME): pyproject.toml | $(VENV)/bin/pip
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(TOOLS): pyproject.toml | $(VENV)/bin/pip
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --editable '.[test]'
	@touch $(RUNTIME) $@

-include deploy/rig.mk benchmarks/bench.mk benchmarks/accuracy/models.mk
