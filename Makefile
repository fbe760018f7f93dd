PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The GPU check installs nothing: it uses .venv if there is one, and else the system's Python.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,python3)
# No FAISS on macOS, where its OpenMP can crash beside torch's.
comma := ,
HAS_GPU = $(shell [ "$$(uname -m)" = x86_64 ] && nvidia-smi -L 2>/dev/null | grep GPU)
FAISS = $(if $(filter Linux,$(shell uname -s)),$(comma)faiss-$(if $(HAS_GPU),gpu,cpu))
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: install demo test test-broken bench gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev,heic,serve$(FAISS)]"
	touch $@

demo: install
	$(BIN)/cautious demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST)

# Every test of a promise must fail on a model that is broken on purpose.
test-broken: install
	$(PYTEST) -m promise --broken

# TorchCP's torchsort compiles against the torch that is already installed.
bench: install
	$(BIN)/python -m pip install --quiet --editable ".[bench]" wheel
	$(BIN)/python -m pip install --quiet --no-build-isolation torchcp
	$(BIN)/python -m benchmarks

gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu_check
