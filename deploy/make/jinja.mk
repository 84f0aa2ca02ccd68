# The tests of chat templates' language, which run without a daemon.

$(call objects,tests/jinja/*.c): $(BUILD)/obj/settings

$(BUILD)/tests/jinja_runner: $(call objects,tests/jinja/*.c) \
    $(addprefix $(BUILD)/obj/,engine.a proto.a)
	$(call link,$(ENGINE_LIBS))

.PHONY: jinja-runner

test: jinja-runner
test: PYTEST += tests/jinja

jinja-runner: programs
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/tests/jinja_runner
