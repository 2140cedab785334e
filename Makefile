PYTHON ?= python3
BENCH ?= trials builds scale
BIN := .venv/bin

.PHONY: matrix check test bench setup

# Without a GPU the results say little, so two stacks show the way unless ALL=1.
SAMPLE := $(if $(filter-out 0,$(ALL)),,--cpu-sample 1.1.0 1.6.0)

matrix: setup
	@$(BIN)/python -m runner run --report .cudamatrix/report.html $(SAMPLE) $(ARGS)

check:
	@$(PYTHON) scripts/setup_venv.py dev
	@$(BIN)/nox -s check -- $(ARGS)

test:
	@$(PYTHON) scripts/setup_venv.py dev
	@$(BIN)/nox -- $(ARGS)

bench:
	@$(PYTHON) scripts/setup_venv.py dev
	@$(BIN)/nox -s $(BENCH) -- $(ARGS)

setup:
	@$(PYTHON) scripts/setup_venv.py run
