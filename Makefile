PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test test-fast lint servers servers-stop bench bench-stream bench-disk bench-more soak fuzz bundle results constraints

demo: .venv/.base
	$(BIN)/txhound demo

install: .venv/.full

# The workers already fill the cores, so more threads in each would only wait for one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: .venv/.full
	$(PYTEST)

# These load torch, which is slow even if all their tests are then deselected.
TORCH_TESTS := evaluation research tokens wallets test_export.py test_metrics.py retraining/test_retraining.py

test-fast: .venv/.full
	$(PYTEST) \
		$(addprefix --ignore=tests/training/,$(TORCH_TESTS)) \
		-m "not (server or browser or real_data or training or slow)"

lint: .venv/.full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers: .venv/.servers
	$(BIN)/python -m deploy.servers start

servers-stop: .venv/.servers
	$(BIN)/python -m deploy.servers stop

# DATA is a folder of labelled folders: see docs/training.md.
DATA ?= $(TXHOUND_TEST_DATA)

# Snap ML is IBM's, under its own licence, and only this target installs it.
bench: .venv/.full
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps snapml==1.17.2
	$(BIN)/python -m tests.benchmarks $(if $(DATA),--data "$(DATA)/etherscan-2022") $(PARTS)

bench-stream: .venv/.full
	$(BIN)/python -m tests.benchmarks $(if $(DATA),--data "$(DATA)/etherscan-2022") stream
	$(BIN)/python -m tests.benchmarks.graph $(if $(DATA),"$(DATA)/xblock-2019")

bench-disk: .venv/.full
	$(BIN)/python -m tests.benchmarks.disk

bench-more: .venv/.full
	$(BIN)/python -m tests.benchmarks.contract_memory
	$(BIN)/python -m tests.benchmarks.memory
	$(BIN)/python -m tests.benchmarks.game $(if $(DATA),"$(DATA)/etherscan-2022")
	$(if $(DATA),$(BIN)/python -m tests.benchmarks.decoding "$(DATA)/samples/rpc")

KILLS ?= 24

soak: .venv/.full
	$(BIN)/python -m tests.services.kafka.chaos $(KILLS) $(if $(DATA),"$(DATA)/xblock-2019")

CASES ?= 10000
SEED ?= 0

fuzz: .venv/.full
	$(BIN)/python -m tests.library.sources.fuzzing $(CASES) $(SEED)

# The run of 2017-03-29 is left out, to test on.
BACKGROUND = $(foreach blocks,run-2017-03-16 run-2022-01 run-2023-08 blocks-traced blocks-logs,\
	--background "$(DATA)/traffic/ethereum-$(blocks)")

# On one thread, as the number of threads changes the last bits of the weights.
bundle: .venv/.full
	rm -rf .venv/bundle
	OMP_NUM_THREADS=1 $(BIN)/txhound train "$(or $(DATA),$(error set DATA to the labelled folders))" \
		--contract-chain polygon $(BACKGROUND) --out .venv/bundle
	cp .venv/bundle/* shared/txhound/models/default/

include tests/benchmarks/results.mk

results: $(RESULTS)

constraints: .venv/.full
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("txhound needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.servers: .venv/.base
	$(BIN)/python -m pip install --quiet --constraint constraints.txt psutil
	touch $@

# uv installs torch minutes faster than pip does.
.venv/.full: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[train,dev]'
	touch $@ .venv/.base .venv/.servers
