PYTHON ?= $(shell command -v python3.15 || echo python3)
BIN := .venv/bin
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 15))
# Earlier releases installed opencv-python, whose files opencv-contrib-python shares.
HAS_NO_OLD_OPENCV := import importlib.metadata as m, sys; sys.exit(any(m.distributions(name='opencv-python')))

.PHONY: demo test test-quick lint lint-page always

demo: .venv/has-app
	$(BIN)/livefaces demo

test: .venv/has-dev
	$(BIN)/pytest -n auto --dist worksteal

test-quick: .venv/has-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not (slow or browser or accuracy)"

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The only target that needs Node.js (26).
lint-page:
	npx --yes @biomejs/biome@latest lint --error-on-warnings

.venv/pyvenv.cfg: always
	@if $(BIN)/python -c "$(IS_NEW_ENOUGH)" 2>/dev/null && $(BIN)/python -c "$(HAS_NO_OLD_OPENCV)"; then \
		exit 0; \
	elif ! $(PYTHON) -c "$(IS_NEW_ENOUGH)" 2>/dev/null; then \
		echo "livefaces needs Python 3.15 or later, which $(PYTHON) is not." \
			"Install it, then run: make $(MAKECMDGOALS) PYTHON=/path/to/python3.15" >&2; \
		exit 1; \
	elif [ -d .venv ]; then \
		echo "Making .venv again, as it is out of date. Add any packages of your own afterwards."; \
	fi; \
	$(PYTHON) -m venv --clear .venv

.venv/has-app: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[web]"
	touch $@

.venv/has-dev: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/has-app
