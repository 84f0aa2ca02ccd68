# Builds tensord. `make help` lists the targets.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

BUILD ?= build

# These are the user's text. Taking their values as typed keeps make from expanding a $ in them.
ifneq ($(origin PROMPT),undefined)
override PROMPT := $(value PROMPT)
export PROMPT
endif
override MODEL := $(value MODEL)
export MODEL

WITH_BUILD = TENSORD_BUILD=$(BUILD) PYTHONPATH=clients/python$${PYTHONPATH:+:$$PYTHONPATH}
PYTEST = -m pytest $(PYTEST_ARGS)
IN_PARALLEL = --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile

# The other parts use what these define.
FIRST_PARTS := deploy/make/cuda.mk deploy/make/build.mk deploy/make/setup.mk
PARTS := $(FIRST_PARTS) $(filter-out $(FIRST_PARTS),$(sort $(wildcard deploy/make/*.mk)))
include $(PARTS)

.PHONY: run test test-gpu test-oracle test-real bench lint format clean help programs unit-tests
.PHONY: op-runner

# Set-up steps must not run apt at the same time. The builds that they start are still parallel.
ifneq ($(filter run test test-% bench lint format fuzz soak deb service,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

all: ## Build tensord, tensorctl and libtensord. Installs nothing

run: programs ## Pull SmolLM2 and stream its answer. PROMPT=, MODEL=
	@deploy/run.sh $(BUILD)

test: unit-tests op-runner $(TEST_ENVIRONMENT) ## Run the tests that need no GPU and no hub
	@$(WITH_BUILD) OPENBLAS_NUM_THREADS=1 $(TEST_PYTHON) $(PYTEST) $(IN_PARALLEL) \
	    tests/ops tests/e2e tests/lint
	@echo "Skipped: the GPU (make test-gpu), real weights (make test-real)," \
	    "and the comparison with transformers (make test-oracle)."

test-gpu: op-runner $(TEST_ENVIRONMENT) ## Run the ops' and the end-to-end tests on the GPU
	@$(WITH_BUILD) $(TEST_PYTHON) $(PYTEST) tests/ops tests/e2e --device cuda

test-oracle: op-runner $(ORACLE_ENVIRONMENT) ## Compare with transformers. Installs torch. DEVICE=
	@$(WITH_BUILD) $(ORACLE_PYTHON) $(PYTEST) tests/oracle $(addprefix --device ,$(DEVICE))

test-real: programs $(TEST_ENVIRONMENT) ## Pull GPT-2 and check it against recorded values
	@$(BUILD)/tensorctl pull openai-community/gpt2
	@$(WITH_BUILD) $(TEST_PYTHON) $(PYTEST) tests/real

bench: programs $(ORACLE_ENVIRONMENT) ## Measure against PyTorch. Installs torch. SUITE=
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/tests/bench_calls
	@$(WITH_BUILD) $(ORACLE_PYTHON) -m tests.bench $(SUITE)

lint: ## Check formatting, static analysis, types and the include rule
	@$(call packages,build test lint)
	@$(MAKE) --no-print-directory --keep-going $(LINTERS)

format: $(TEST_ENVIRONMENT) ## Format the C, CUDA and Python sources
	@$(call packages,lint)
	@$(CLANG_FORMAT) -i $(C_AND_CUDA)
	@$(TEST_PYTHON) -m ruff check --quiet --select I --fix .
	@$(TEST_PYTHON) -m ruff format --quiet .

clean: ## Remove what was compiled. The Python environments stay
	rm -rf $(addprefix $(BUILD)/,obj tensord tensorctl libtensord.a libtensord.so op_runner) \
	    $(addprefix $(BUILD)/,$(SONAME) deb include tensord.pc tests/bench_calls) $(UNIT_TESTS)

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile $(PARTS)
	@echo "docs/development.md lists the variables, such as BUILD=, CUDA=0 and PYTHON=."

programs:
	@$(call packages,build)
	@$(MAKE) $(SUBMAKE_FLAGS) all

op-runner: programs
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/op_runner

unit-tests: programs
	@$(call packages,test)
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(UNIT_TESTS)
	@status=0; for program in $(UNIT_TESTS); do $$program || status=1; done; exit $$status
