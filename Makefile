# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
# For instance TORCH=torch==2.14.1
TORCH ?= torch

# Python then compiles only the modules that are used, and only once.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
SOURCES := pyproject.toml CMakeLists.txt $(wildcard wheels/*.py cuda/common/* cpu/*.* cpu/*/*)

.PHONY: demo test lint bench sanitize sanitized-library figures reference wheels test-wheels

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py demo.png

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench build/torch-interpol build/registration-peers
	$(BIN)/python -m pip install -q --no-deps openvino  # Its dependency is for telemetry.
	$(BIN)/python -m benchmarks

figures: $(VENV)/.demo
	$(BIN)/python docs/figures.py

reference: $(VENV)/.test
	$(BIN)/python docs/reference.py

wheels: $(VENV)/.zig
	$(BIN)/python -m wheels

test-wheels: wheels $(VENV)/.test
	$(BIN)/python -m tests.platforms

# Needs GCC and CMake.
sanitized-library:
	cmake -S . -B build/sanitize -DINTERPOL_SANITIZE=ON -DCMAKE_CXX_COMPILER=g++
	cmake --build build/sanitize -j 2

# Python is not instrumented, so the runtimes are loaded ahead of it.
sanitize: $(VENV)/.test sanitized-library
	INTERPOL_LIBRARY_DIR=build/sanitize ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(BIN)/python -m pytest -q -n 2 --capture=sys -k native \
		$(addprefix tests/primitives/test_,properties.py hard_inputs.py tables.py boxes.py) \
		$(addprefix tests/primitives/test_,levels.py long_lines.py) \
		tests/test_warping.py tests/ops/test_regions.py tests/ops/test_nms.py

# An isolated build would compile the kernels again for each extra.
$(VENV)/.tools:
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q scikit-build-core cmake ninja
	command -v $(CXX) >/dev/null || $(BIN)/python -m pip install -q ziglang wheel
	touch $@

$(VENV)/.zig: $(VENV)/.tools
	$(BIN)/python -m pip install -q ziglang wheel
	touch $@

$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.tools $(SOURCES)
	$(BIN)/python -m pip install -q --no-compile --no-build-isolation "$(TORCH)" -e ".[$*]"
	touch $@

# The rival has our import name, so it lives outside the environment.
build/torch-interpol: | $(VENV)/.tools
	$(BIN)/python -m pip install -q --no-deps --target $@ torch-interpol==0.3.0

# These bring versions of NumPy and SciPy of their own.
build/registration-peers: | $(VENV)/.tools
	$(BIN)/python -m pip install -q --target $@ itk-elastix antspyx
