# What a build and the commands need first: system packages and Python environments.

OBJECTS := $(PROTO_OBJECTS) $(ENGINE_OBJECTS) $(SERVER_OBJECTS) $(CLIENT_OBJECTS) $(CLI_OBJECTS) \
    $(call objects,tests/unit/*.c tests/unit/*/*.c)

quote = '$(subst ','\'',$(1))'
packages = CC=$(call quote,$(CC)) deploy/packages.sh $(1)
SETTINGS = $(call quote,$(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(TD_CFLAGS) \
    $(strip $(CFLAGS) $(KERNEL_CFLAGS)) $(LDFLAGS) $(NVCC) $(CUDA_ARCHS) $(TD_NVCCFLAGS) $(NVCCFLAGS))

# The file changes only when the settings do, so that a build never mixes objects of two kinds.
$(OBJECTS): $(BUILD)/obj/settings
$(BUILD)/obj/settings: preflight
	@mkdir -p $(@D)
	@printf '%s\n' $(SETTINGS) | cmp -s - $@ || printf '%s\n' $(SETTINGS) >$@

.PHONY: preflight
preflight: check-toolkit
	@$(call packages,--check build)

# A make of its own sees the packages that were installed a moment ago, and can use every core.
JOBS ?= $(shell nproc)
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

VENV ?= build/venv
ORACLE_VENV ?= build/oracle-venv

ifdef PYTHON
TEST_PYTHON := $(PYTHON)
ORACLE_PYTHON := $(PYTHON)
else
TEST_PYTHON := $(VENV)/bin/python
ORACLE_PYTHON := $(ORACLE_VENV)/bin/python
TEST_ENVIRONMENT := $(VENV)/installed
ORACLE_ENVIRONMENT := $(ORACLE_VENV)/installed
endif

# The recipe of FOLDER/installed, whose prerequisites are requirements files.
define make_environment
@deploy/packages.sh venv
@echo "Installing $^ into $(@D)"
@python3 -m venv $(@D)
@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
    $(addprefix -r ,$^)
@touch $@
endef

$(VENV)/installed: tests/requirements.txt
$(ORACLE_VENV)/installed: tests/requirements.txt tests/oracle/requirements.txt
$(VENV)/installed $(ORACLE_VENV)/installed:
	$(make_environment)
