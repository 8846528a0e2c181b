PYTHON ?= python3
BIN := .venv/bin

# Many tests start the command, which would otherwise compile every module each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test install lint test-real matrix test-wheel test-lowest

demo: install
	$(BIN)/infercheck demo

test: .venv/.dev
	$(BIN)/pytest -q -n 4 --dist worksteal

install: .venv/.installed

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs micromamba, Chromium, Node.js and iproute2. Downloads about 8 GB of servers the first time.
test-real: .venv/.dev
	$(BIN)/python -m tests.real.install
	$(BIN)/pytest -q -rfEs -m 'real and not timed' -n 2 --dist loadfile tests/real
	$(BIN)/pytest -q -rfEs -m timed tests/real

# Runs every real client library against every real server and planted fault, and writes docs/compatibility.md.
# `make matrix ONLY=vllm-qwen3` measures one set-up again.
matrix: .venv/.dev
	$(BIN)/python -m tests.real.install --all
	$(BIN)/python -m tests.real.clients.matrix $(ONLY)

# Installs the built wheel into a clean environment outside the checkout, and runs the demo there.
test-wheel: .venv/.dev
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/pip wheel -q --no-deps -w "$$scratch" .; \
	$(PYTHON) -m venv "$$scratch/venv"; cd "$$scratch"; \
	venv/bin/pip install -q infercheck-*.whl; \
	venv/bin/infercheck demo; \
	size=$$(du -sm venv | cut -f1); echo "Installed size: $$size MB"; test "$$size" -lt 200

# Runs the tests that lean most on libraries against the oldest release of each that pyproject.toml allows.
LOWEST_TESTS ?= tests/api tests/commands tests/inputs tests/load/running/test_joining.py \
	tests/load/test_server_metrics.py tests/transport/test_grpc_calls.py
test-lowest: .venv/.dev
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/uv venv -q -p $(BIN)/python "$$scratch"; \
	$(BIN)/uv pip install -q -p "$$scratch" --resolution lowest-direct -r pyproject.toml --extra test -e .; \
	"$$scratch/bin/pytest" -q -n 3 $(LOWEST_TESTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.installed
