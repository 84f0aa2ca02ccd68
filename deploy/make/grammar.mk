# The program that shows tests the masks of a constraint.

GRAMMAR_RUNNER := $(BUILD)/tests/grammar_runner

$(call objects,tests/grammar/*.c): $(BUILD)/obj/settings
$(GRAMMAR_RUNNER): $(call objects,tests/grammar/*.c) $(addprefix $(BUILD)/obj/,engine.a proto.a)
	$(call link,$(ENGINE_LIBS))

.PHONY: grammar-runner

test: grammar-runner
test: PYTEST += tests/grammar

grammar-runner: programs
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(GRAMMAR_RUNNER)
