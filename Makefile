PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test test-slow test-long test-services test-lowest lint reference

example: .venv/test
	$(BIN)/uqflow run examples/fair/study.yaml

test: .venv/test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# The tests of services take turns and mostly wait, so the others run beside them.
test-slow: .venv/dev
	$(MAKE) --jobs 2 test-long test-services

test-long: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "slow and not (slurm or browser or chaos)"

test-services: .venv/dev
	$(BIN)/pytest -m "slurm or browser or chaos"

# A tour of the commands, the store, Dask and Prefect, on the oldest versions that are declared.
test-lowest: .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python .venv/oldest hypothesis pytest pytest-timeout pytest-xdist
	.venv/oldest/bin/pytest -n 2 tests/cli tests/clusters/test_clusters.py tests/store/test_format.py \
		-k "predict_prints or a_mistake_gets or with_tls or format_1 or needs_no_server"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/test
	$(BIN)/python docs/reference/write.py

# Installs one set of extras: test, dev or benchmarks.
.venv/%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
