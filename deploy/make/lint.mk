# The formatters and the linters.

preferring_14 = $(firstword $(shell command -v $(1)-14) $(1))
CLANG_FORMAT ?= $(call preferring_14,clang-format)
CLANG_TIDY ?= $(call preferring_14,clang-tidy)

SOURCE_FOLDERS := $(wildcard proto server engine kernels clients examples tests)
C_AND_CUDA = $(sort $(shell find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))
NEEDS_TOOLKIT := $(if $(filter 1,$(CUDA)),,engine/backend/cuda/% kernels/cuda/% tests/unit/cuda/%)
HOST_C = $(filter-out $(NEEDS_TOOLKIT),$(filter %.c,$(C_AND_CUDA)))

# The analyzer's budget for one function. It takes unseen branches first, so its default of 225,000
# goes mostly on more ways through the same loops.
ANALYZER_NODES ?= 30000
TIDY_FLAGS = -std=c11 -fno-caret-diagnostics -Iclients/c $(TD_CPPFLAGS) $(CPPFLAGS) \
    -Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)

LINTERS := lint-format lint-includes lint-python lint-shell lint-tidy
.PHONY: $(LINTERS)

lint-format:
	@echo "  LINT  clang-format"
	@$(CLANG_FORMAT) --dry-run --Werror $(C_AND_CUDA)

lint-includes: $(TEST_ENVIRONMENT)
	@echo "  LINT  includes"
	@$(TEST_PYTHON) tests/lint/includes.py $(C_AND_CUDA) $(sort $(shell find clients/python/tensord -name '*.py'))

lint-python: $(TEST_ENVIRONMENT)
	@echo "  LINT  ruff, mypy"
	@$(TEST_PYTHON) -m ruff check --quiet .
	@$(TEST_PYTHON) -m ruff format --quiet --diff .
	@$(TEST_PYTHON) -m mypy --no-error-summary
	@$(TEST_PYTHON) -m mypy --no-error-summary tests/lint/includes.py tests/lint/links.py
	@MYPYPATH=deploy $(TEST_PYTHON) -m mypy --no-error-summary -p manuals
	@MYPYPATH=clients/python $(TEST_PYTHON) -m mypy --no-error-summary examples

lint-shell:
	@echo "  LINT  shellcheck"
	@shellcheck .ci/run deploy/*.sh deploy/*/*.sh deploy/debian/*.p*rm examples/*.sh

# One process for each file: version 14 carries analyzer state from one file into the next.
lint-tidy:
	@echo "  LINT  clang-tidy$(if $(NEEDS_TOOLKIT), (without the CUDA back end: it needs the toolkit))"
	@printf '%s\n' $(HOST_C) | xargs -P $(JOBS) -I FILE $(CLANG_TIDY) --quiet FILE -- $(TIDY_FLAGS)
