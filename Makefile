# Each target first installs what it needs, into an environment inside the clone.
PYTHON ?= python3
# Nothing but the linter: no torch.
LINT_ENV = .venv-lint
DEV_ENV = .venv
# The file or folder for `make lint`.
CODE =
export CODE

.PHONY: lint test test-gpu check

lint: $(LINT_ENV)/installed
ifeq ($(CODE),)
	$(LINT_ENV)/bin/autograd-lint --exit-zero examples
else
	$(LINT_ENV)/bin/autograd-lint -- "$$CODE"
endif

test: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/python -m pytest

test-gpu: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/python -m pytest -rs tests/gpu

check: $(DEV_ENV)/installed
	$(DEV_ENV)/bin/ruff check
	$(DEV_ENV)/bin/ruff format --check
	$(DEV_ENV)/bin/mypy

$(DEV_ENV)/installed: EXTRAS = [dev]
$(LINT_ENV)/installed $(DEV_ENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".$(EXTRAS)"
	@touch $@
