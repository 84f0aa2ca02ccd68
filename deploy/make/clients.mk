# The tests that run other projects' clients, unchanged, against real models.

CLIENTS_VENV ?= build/clients-venv
CLIENTS_PYTHON := $(or $(PYTHON),$(CLIENTS_VENV)/bin/python)

.PHONY: test-clients

test-clients: programs $(if $(PYTHON),,$(CLIENTS_VENV)/installed) ## Test with LangChain and others
	@$(WITH_BUILD) $(CLIENTS_PYTHON) $(PYTEST) tests/clients $(addprefix --device ,$(DEVICE))

$(CLIENTS_VENV)/installed: tests/requirements.txt tests/clients/requirements.txt
	$(make_environment)
