VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
WITH_SANDBOXES := $(BIN)/python -m rigs.with_sandboxes
WITH_TORCH := $(BIN)/python -m rigs.with_torch
PARALLEL_PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup

.PHONY: demo test test-all test-extended test-kernels test-slow test-3d lint bench constraints

demo: $(VENV)/.local
	@$(WITH_SANDBOXES) any $(BIN)/kimi-agent demo

test: $(VENV)/.dev
	$(WITH_SANDBOXES) all $(PARALLEL_PYTEST) -m "not slow and not extended" $(ARGS)

test-extended: $(VENV)/.dev
	$(WITH_SANDBOXES) podman $(PARALLEL_PYTEST) -m "extended and not slow" $(ARGS)

test-all: test test-extended test-kernels test-slow

# Some of this environment's pytest plugins do not load beside SGLang's libraries.
test-kernels: $(VENV)/.dev
	$(WITH_TORCH) pytest --disable-plugin-autoload -p pytest_timeout tests/serving/kernels $(ARGS)

SLOW ?= slow and not sid
test-slow: $(VENV)/.dev $(VENV)/.local
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.three_d
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.profiles
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.runners
	$(WITH_SANDBOXES) podman $(BIN)/pytest -m "$(SLOW)" $(ARGS)

# Also with Godot and a Blender window, which come from Debian sid.
test-3d: $(VENV)/.dev
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.three_d --sid
	$(WITH_SANDBOXES) all $(BIN)/pytest -m blender $(ARGS)

lint: $(VENV)/.dev $(VENV)/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.dev
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.overhead $(ARGS)
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.growth
	$(BIN)/python -m bench.report
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.checkpoints
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.faults $$([ $$(id -u) = 0 ] || echo --no-full-disk)
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.lost_work
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.large_trees
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.ports
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.terminal
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.profiles
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.limits
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.ui
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.long_context
	$(WITH_SANDBOXES) all $(BIN)/python -m rigs.three_d
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.three_d
	$(WITH_SANDBOXES) all $(BIN)/python -m bench.browser
	$(BIN)/python -m bench.experts
	$(WITH_TORCH) bench.kernels_cpu

# Pins what is installed now. To upgrade, first run: pip install --upgrade -e '.[dev,local]'
constraints: $(VENV)/.dev $(VENV)/.local
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@sh rigs/make_venv.sh $(VENV)

$(VENV)/.dev $(VENV)/.local: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing kimi-agent[$*] into $(VENV)"
	@$(PIP) --editable '.[$*]'
	@touch $@
