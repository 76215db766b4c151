PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PINNED := $(INSTALL) --constraint constraints.txt
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
# One maths thread each: the test processes already fill the cores.
TEST_ENV := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
PEERS := .venv-peers
WHEELS := .venv-wheels
LOWEST := .venv-lowest

.PHONY: demo test test-full test-peers test-deploy test-wheels test-lowest lint generate bench gpu-check nvrtc torch

demo: .venv/.server  ## validate every op through a server on loopback
	$(BIN)/opwire validate --level quick --judge client

test: .venv/.dev  ## the tests; the simulator and NVRTC run on a sample
	$(TEST_ENV) $(BIN)/python $(PYTEST)

test-full: nvrtc  ## the tests, with every op and dtype on the simulator and NVRTC
	$(TEST_ENV) OPWIRE_TEST_FULL=1 $(BIN)/python $(PYTEST)

test-peers: $(PEERS)/.ready  ## against PyTorch, ONNX, JAX, Paddle and MindSpore
	$(PEERS)/bin/python -m pytest tests/peers

test-deploy: .venv/.dev  ## the image's commands, nginx and Ray Serve, for real
	tests/deploy_live/run

test-wheels: $(WHEELS)/.ready  ## the cuda12 extra beside PyTorch's CUDA 13 wheels; 7 GB
	$(WHEELS)/bin/python -m pytest tests/wheels

# Its libraries are installed uncompiled, so Python must keep the bytecode of what it imports.
test-lowest: $(LOWEST)/.ready  ## a sample of the tests, on the lowest versions that are declared
	$(TEST_ENV) PYTHONDONTWRITEBYTECODE= $(LOWEST)/bin/python -m pytest -q -p no:cacheprovider \
		@tests/lowest/arguments.txt

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

generate: .venv/.dev  ## rewrite the typed methods and docs/ops.md from the registry
	$(BIN)/python scripts/generate.py

bench: $(PEERS)/.ready  ## remote calls and the CPU, beside PyTorch
	$(PEERS)/bin/python -m benchmarks.remote
	$(PEERS)/bin/python -m benchmarks.cpu

# Installs nothing, since only you know which CUDA the machine has: see docs/cuda.md.
gpu-check:  ## all that only a GPU can check
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py

nvrtc: .venv/.nvrtc  ## add CuPy, NVRTC and NVIDIA's headers, which compile kernels with no GPU

torch: .venv/.torch  ## add PyTorch and Triton, for the tests that judge against them

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.server: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PINNED) --editable ".[server]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PINNED) --editable ".[dev]"
	touch $@ .venv/.server

.venv/.nvrtc: .venv/.dev
	$(BIN)/python -c "import importlib.util as u; exit(not u.find_spec('cupy'))" || \
		$(BIN)/python $(PINNED) cupy-cuda12x nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12
	$(BIN)/python $(PINNED) nvidia-cuda-cccl-cu12 nvidia-cuda-nvcc-cu12
	touch $@

.venv/.torch: .venv/.dev
	$(BIN)/python $(PINNED) --editable ".[torch]"
	touch $@

$(PEERS)/.ready: pyproject.toml tests/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python $(INSTALL) --editable ".[server]" --requirement tests/peers/requirements.txt
	touch $@

$(WHEELS)/.ready: pyproject.toml tests/wheels/requirements.txt
	$(PYTHON) -m venv $(WHEELS)
	$(WHEELS)/bin/python $(INSTALL) --editable ".[cuda12]" --requirement tests/wheels/requirements.txt
	touch $@

# uv takes a third of pip's processor time here.
$(LOWEST)/.ready: pyproject.toml tests/lowest/constraints.txt | .venv/.dev
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint tests/lowest/constraints.txt \
		--editable ".[server]" $(shell grep -E '^(pytest|hypothesis)==' constraints.txt)
	touch $@
