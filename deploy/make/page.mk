# The page at /, and its tests in a browser.

# The compiler does not report the files that page.c embeds.
$(call objects,server/http/page/page.c): $(wildcard server/http/page/*)

PAGE_VENV ?= build/page-venv
PAGE_PYTHON := $(or $(PYTHON),$(PAGE_VENV)/bin/python)

.PHONY: test-page

test-page: faulty-daemon $(if $(PYTHON),,$(PAGE_VENV)/installed) ## Test the page in Chromium
	@$(call packages,page)
	@$(WITH_BUILD) OPENBLAS_NUM_THREADS=1 $(PAGE_PYTHON) $(PYTEST) tests/page

$(PAGE_VENV)/installed: tests/requirements.txt tests/page/requirements.txt
	$(make_environment)
