PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile -q pyproject.toml --python-version 3.11 \
	--no-header --no-annotate
PYTEST := pytest -q -n 2 --dist worksteal
OLDEST := (not slow or libraries)

# Tests run in two processes, whose idle threads would otherwise spin and slow each other.
quick test oldest smoke: export OMP_WAIT_POLICY := passive
quick test oldest smoke: export OPENBLAS_THREAD_TIMEOUT := 4
# Containers often set this, and then each process that a test starts compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint oldest smoke lock

demo: .venv/demo-ready
	$(BIN)/rung demo

quick: .venv/test-ready
	$(BIN)/$(PYTEST) -m 'not slow'

test: .venv/test-ready
	$(BIN)/$(PYTEST)

lint: .venv/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The cluster's tests compare processes to the last bit, so they wait until the kernels are cached.
oldest: .venv-oldest/ready
	.venv-oldest/bin/$(PYTEST) -m '$(OLDEST)' --ignore tests/scale/test_cluster.py
	.venv-oldest/bin/pytest -q tests/scale/test_cluster.py -m '$(OLDEST)'

smoke: .venv/benchmarks-ready
	$(BIN)/$(PYTEST) benchmarks

# The oldest libraries are solved for Python 3.11 alone, since they have no solution from 3.13 on.
lock: $(BIN)/pip
	$(BIN)/pip install -q uv
	$(LOCK) --universal --extra test --extra benchmarks -o constraints.txt
	$(LOCK) --extra dask --extra onnx --extra parquet --extra stats --no-deps --resolution lowest-direct > .venv/floors.txt
	$(LOCK) --extra test -c .venv/floors.txt -o constraints-oldest.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rung needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/test-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[test]'
	@touch $@

.venv/benchmarks-ready: .venv/test-ready
	$(BIN)/uv pip install -q -p .venv -c constraints.txt -e '.[test,benchmarks]'
	@touch $@

.venv-oldest/ready: pyproject.toml constraints-oldest.txt | .venv/test-ready
	$(PYTHON) -m venv --clear --without-pip .venv-oldest
	$(BIN)/uv pip install -q -p .venv-oldest -c constraints-oldest.txt -e '.[test]'
	@touch $@
