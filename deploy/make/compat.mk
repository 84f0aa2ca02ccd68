# The frozen interfaces, to which `make test` holds every build.

.PHONY: freeze

test: PYTEST += tests/compat

freeze: programs $(TEST_ENVIRONMENT) ## Add what the user docs show to the interfaces that must keep working
	@$(WITH_BUILD) $(TEST_PYTHON) -m tests.compat
