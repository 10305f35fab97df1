PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile -q pyproject.toml --universal --python-version 3.11 \
	--no-header --no-annotate
# What the quick tier leaves out: slow tests that use the libraries in no further way.
SLOW := estimator_checks or test_user_cases or test_docs or test_checkpoints or real_refits \
	or an_edited_file or test_gate_sampler or (test_proofs and not exact_posterior) \
	or test_simulations or those_of_the_exact or hme-mars or hme-mcmc or hme-gp or gp-ep \
	or test_demo or rung.bayes_mars_class or a_text_target_without_order \
	or a_study_on_the_command_line or worker_lost_between_partitions or how_far_another_seed \
	or do_not_leak or cover_the_true_odds or an_ample_budget or do_not_inflate \
	or with_gaps_is_adjusted_for or quotes_an_unshrunk or does_not_shrink_a_strong \
	or no_marked_row or moves_off_the_rows or has_cases_or_folders or quotes_no_note \
	or a_memory_of_rows or the_commands_take_weights or an_older_file_saved \
	or (test_exact_posterior and holmes and not shared)

# Tests run in two processes, whose idle threads would otherwise spin and slow each other.
test oldest smoke: export OMP_WAIT_POLICY := passive
test oldest smoke: export OPENBLAS_THREAD_TIMEOUT := 4
# Containers often set this, and then each process that a test starts compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint oldest smoke lock

demo: .venv/demo-ready
	$(BIN)/rung demo

test: .venv/test-ready
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The cluster's tests compare processes to the last bit, so they wait until the kernels are cached.
oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -q -n 2 --dist worksteal -k 'not ($(SLOW) or test_cluster)'
	.venv-oldest/bin/pytest -q tests/scale/test_cluster.py -k 'not ($(SLOW))'

smoke: .venv/benchmarks-ready
	$(BIN)/pytest -q -n 2 --dist worksteal benchmarks

lock: $(BIN)/pip
	$(BIN)/pip install -q uv
	$(LOCK) --extra test --extra benchmarks -o constraints.txt
	$(LOCK) --extra dask --extra parquet --extra stats --no-deps --resolution lowest-direct > .venv/floors.txt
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
