PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# uv is minutes faster. Where only pip knows the way to your packages: make INSTALLER=".venv/bin/pip install"
INSTALLER ?= $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode
INSTALL := $(INSTALLER) --quiet --constraint constraints.txt --editable
# These start many processes, or wait for servers, so they run with the providers' tests.
LIVE_TESTS := $(wildcard tests/orchestrators/*/test_*_live.py) tests/toolkit/storage tests/toolkit/database
LIVE_TESTS += tests/guarantees/test_damaged_store.py tests/guarantees/test_green_means_right_at_random.py
LIVE_TESTS += tests/orchestrators/test_telemetry.py tests/documentation/test_prometheus.py
LIVE_TESTS += tests/mcp tests/intake/test_executor_reads.py
# Each of these has a target of its own.
ENGINE_TESTS := $(patsubst %,tests/providers/%.py,spark/test_cluster spark/test_values snowflake/test_values)
ENGINE_TESTS += $(patsubst %,tests/providers/%/test_conformance.py,spark snowflake)
TRINO_TESTS := tests/providers/athena/on_trino
FLINK_TESTS := tests/providers/flink
DATABRICKS_TESTS := tests/providers/databricks/on_spark
CLUSTER_TESTS := tests/orchestrators/cluster
PREFECT_TESTS := tests/orchestrators/prefect
# Tests start hundreds of processes, each of which would compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-providers test-long test-prefect test-engines test-trino test-flink test-databricks
.PHONY: test-cluster test-all-engines test-airflow-3.1 test-airflow-3.2 test-airflow-3.4 snapshots
.PHONY: benchmarks services stop-services lint install-check constraints screenshots reference

demo: $(INSTALLED)
	$(BIN)/python scripts/demo.py

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup $(addprefix --ignore=,tests/providers $(CLUSTER_TESTS) $(PREFECT_TESTS) $(LIVE_TESTS)) $(PYTEST_ARGS)

test-providers: $(INSTALLED)
	$(INSTALL) '.[dbt,dbt-postgres,gx,iceberg,pulsar,snowflake,spark,sqs,dev-providers]'
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not long and not newer_dbt' $(LIVE_TESTS) tests/providers $(addprefix --ignore=,$(ENGINE_TESTS) $(TRINO_TESTS) $(FLINK_TESTS) $(DATABRICKS_TESTS)) $(PYTEST_ARGS)
	$(MAKE) test-prefect

test-long: $(INSTALLED)
	$(INSTALL) '.[dbt,dbt-postgres]'
	$(BIN)/pytest --no-skips -m long tests/orchestrators/airflow tests/providers/dbt $(PYTEST_ARGS)

test-prefect: .venv-prefect/.installed
	$(<D)/bin/pytest $(PREFECT_TESTS) $(PYTEST_ARGS)

test-engines: $(INSTALLED)
	$(INSTALL) '.[snowflake,spark]'
	$(BIN)/pytest -n 2 --dist loadgroup --no-skips $(ENGINE_TESTS) $(PYTEST_ARGS)

test-trino: $(INSTALLED)
	$(INSTALL) '.[athena,dev-providers]'
	$(BIN)/python -m scripts.services with-trino $(BIN)/pytest --no-skips $(TRINO_TESTS) $(PYTEST_ARGS)

test-flink: $(INSTALLED)
	$(INSTALL) '.[flink]'
	$(BIN)/python -m scripts.services with-flink $(BIN)/pytest --no-skips $(FLINK_TESTS) $(PYTEST_ARGS)

test-databricks: $(INSTALLED)
	$(INSTALL) '.[databricks,spark]'
	$(BIN)/pytest --no-skips $(DATABRICKS_TESTS) $(PYTEST_ARGS)

test-cluster: .venv-cluster/.installed
	@test "$$(id -u)" = 0 || { echo "These tests make a network namespace, so run them as root."; exit 1; }
	command -v ip >/dev/null && command -v nft >/dev/null || { apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2 nftables; }
	$(<D)/bin/pytest $(CLUSTER_TESTS) $(PYTEST_ARGS)

# The suites take turns even under -j, since most install into one environment. A failure does not stop the rest.
test-all-engines:
	$(MAKE) --jobs=1 --keep-going test-engines test-trino test-flink test-databricks test-cluster

test-airflow-3.1 test-airflow-3.2: test-airflow-%: .venv-airflow-%/.installed
	$(<D)/bin/pytest --no-skips tests/orchestrators/airflow/older_airflow.py $(PYTEST_ARGS)

test-airflow-3.4: .venv-airflow-3.4/.installed
	$(<D)/bin/pytest -m 'not long' tests/orchestrators/airflow $(PYTEST_ARGS)

benchmarks: $(INSTALLED)
	$(INSTALL) '.[dbt,dbt-postgres,gx,spark,benchmarks]'
	$(BIN)/python -m benchmarks $(BENCHMARK_ARGS)

services:
	$(PYTHON) -m scripts.services start

stop-services:
	$(PYTHON) -m scripts.services stop

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check: $(INSTALLED)
	PYTHON=$(CURDIR)/$(BIN)/python bash scripts/check_install.sh

snapshots: $(INSTALLED)
	UPDATE_SNAPSHOTS=1 $(BIN)/pytest tests/toolkit/transpiler/test_dialect_snapshots.py

reference: $(INSTALLED)
	$(BIN)/python -m scripts.reference

screenshots: $(INSTALLED)
	$(BIN)/python -m scripts.screenshots

constraints: COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
constraints: EXTRAS = $(shell $(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"])')
constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --python-version 3.11 --no-emit-package patternops --no-header --no-annotate \
		tests/orchestrators/cluster/requirements.txt --output-file tests/orchestrators/cluster/constraints.txt
	$(COMPILE) $(addprefix --extra=,$(filter-out prefect,$(EXTRAS))) --output-file constraints.txt
	printf 'hypothesis\npytest\n' | $(COMPILE) - --extra=http --extra=prefect --output-file constraints-prefect.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing PatternOps, Airflow and Dagster into .venv. This takes a minute or two, once."
	$(BIN)/pip install --quiet uv
	$(INSTALL) '.[airflow,apprise,dagster,http,kafka,mcp,mysql,openlineage,otel,postgres,presidio,prometheus,s3,sftp,xlsx,dev]'
	touch $@

# These need releases other than those in constraints.txt, so each has an environment of its own.
OLDER_AIRFLOW := --editable '.[airflow]' apache-airflow-providers-cncf-kubernetes hypothesis pytest pytest-xdist
.venv-airflow-3.1/.installed: PACKAGES := $(OLDER_AIRFLOW) apache-airflow==3.1.8 'cryptography<47'
.venv-airflow-3.2/.installed: PACKAGES := $(OLDER_AIRFLOW) apache-airflow==3.2.2 'cadwyn<8' 'fastapi<0.137'
.venv-airflow-3.4/.installed: PACKAGES := --editable '.[airflow,apprise,http,postgres,dev]' apache-airflow==3.4.1
.venv-prefect/.installed: PACKAGES := --constraint constraints-prefect.txt --editable '.[http,prefect]' hypothesis pytest
.venv-prefect/.installed: constraints-prefect.txt
.venv-cluster/.installed: PACKAGES := --constraint tests/orchestrators/cluster/constraints.txt --requirement tests/orchestrators/cluster/requirements.txt
.venv-cluster/.installed: tests/orchestrators/cluster/requirements.txt tests/orchestrators/cluster/constraints.txt

.venv-%/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet uv
	$(subst $(BIN),$(@D)/bin,$(INSTALLER)) --quiet $(PACKAGES)
	touch $@
