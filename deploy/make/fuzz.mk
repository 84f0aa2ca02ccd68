# The fuzz targets. They link with libFuzzer for `make fuzz`, and with replay.c for `make test`.

FUZZ_SECONDS ?= 600
ALL_FUZZ_TARGETS := $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_TARGETS ?= $(ALL_FUZZ_TARGETS)
FUZZ_CC ?= clang
FUZZ_BUILD ?= $(BUILD)/fuzz

# The inputs of these are plain bytes. Those of the others are trees, and have their own mutator.
BYTE_TARGETS := config_file corpus gguf jinja npy

FUZZ_OBJECTS := $(BUILD)/obj/tests/fuzz
FUZZ_ARCHIVES := $(BUILD)/obj/fuzz.a $(BUILD)/obj/cli.a $(BUILD)/libtensord.a $(DAEMON_ARCHIVES)
FUZZ_LIBS = $(call libs,$(DAEMON_PACKAGES) $(CLI_PACKAGES)) -lcsv $(ENGINE_LIBS)

$(call objects,tests/fuzz/*.c tests/fuzz/targets/*.c tests/ops/runner/*.c): $(BUILD)/obj/settings
$(BUILD)/obj/fuzz.a: $(call objects,$(addprefix tests/fuzz/,daemon.c files.c fuzz.c model.c tree.c) \
    tests/ops/runner/cpu.c tests/ops/runner/trial.c)
$(BUILD)/obj/cli.a: $(filter-out %/main.c.o,$(CLI_OBJECTS))

$(addprefix $(BUILD)/fuzzers/,$(filter-out $(BYTE_TARGETS),$(ALL_FUZZ_TARGETS))): \
    $(FUZZ_OBJECTS)/mutator.c.o

# The mutator comes after the archives, and needs them too.
$(BUILD)/fuzzers/%: $(FUZZ_OBJECTS)/targets/%.c.o $(FUZZ_ARCHIVES)
	$(call link,$(FUZZ_ARCHIVES) -fsanitize=fuzzer $(FUZZ_LIBS))

$(BUILD)/replayers/%: $(FUZZ_OBJECTS)/targets/%.c.o $(FUZZ_OBJECTS)/replay.c.o $(FUZZ_ARCHIVES)
	$(call link,$(FUZZ_LIBS))

# Instrumented loops cannot be vectorized, and clang would say so for each.
ifneq ($(findstring fuzzer,$(SANITIZE)),)
$(BUILD)/obj/kernels/%: private TD_CFLAGS += -Wno-pass-failed
endif

.PHONY: fuzz replayers

fuzz: $(TEST_ENVIRONMENT) ## Fuzz the parsers under ASan and UBSan. FUZZ_SECONDS=, FUZZ_TARGETS=
	$(foreach name,$(filter-out $(ALL_FUZZ_TARGETS),$(FUZZ_TARGETS)), \
	    $(error '$(name)' is not one of the fuzz targets: $(ALL_FUZZ_TARGETS)))
	@$(call packages,build fuzz)
	@$(MAKE) $(SUBMAKE_FLAGS) --silent BUILD=$(FUZZ_BUILD) CC=$(call quote,$(FUZZ_CC)) CUDA=0 \
	    SANITIZE=fuzzer-no-link,address,undefined $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/fuzzers/%)
	@$(WITH_BUILD) $(TEST_PYTHON) -m tests.fuzz $(FUZZ_BUILD) $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test: replayers
test: PYTEST += tests/fuzz

replayers: programs
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(ALL_FUZZ_TARGETS:%=$(BUILD)/replayers/%)
