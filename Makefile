PYTHON ?= python3
VLLM_PYTHON ?= $(PYTHON)
UV_VERSION := 0.13.15
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: setup demo test test-system test-vllm lint format stubs dashboards reference docs dist snapshot pin-release bench

setup: .venv/.ready

# uv lives in a folder of its own, so that nothing is installed outside the checkout.
$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv==$(UV_VERSION)

.venv/.ready: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --all-extras --no-extra vllm --compile-bytecode
	$(BIN)/python -m compileall -q clients services
	touch $@

# The server extra alone, and no compiling ahead: a minute sooner than `make setup`.
demo: | $(UV)
	$(UV) sync --locked --inexact --extra server --no-dev
	$(BIN)/vlmgauge demo

# One thread a worker: with more, the workers spin in each other's way on a small machine. Many
# tests wait for a server, so a third worker keeps two cores busy.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal -m 'not system'

test-system: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m system --timeout 900

# VLLM_PYTHON is the Python of an environment that holds vLLM.
test-vllm: setup
	VLMGAUGE_TEST_VLLM_PYTHON="$(VLLM_PYTHON)" $(BIN)/pytest -m vllm -rP tests/model

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_stubs.py --check
	$(BIN)/python scripts/generate_keywords.py --check
	$(BIN)/python scripts/generate_dashboards.py --check
	$(BIN)/python scripts/generate_reference.py --check

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

stubs: setup
	$(BIN)/python scripts/generate_stubs.py
	$(BIN)/python scripts/generate_keywords.py

dashboards: setup
	$(BIN)/python scripts/generate_dashboards.py

reference: setup
	$(BIN)/python scripts/generate_reference.py

# The manual as a site, in site/. A broken link or anchor fails it.
docs: reference
	$(BIN)/zensical build --clean --strict

# The wheel is built from the source package, so it shows that the source package is whole.
dist: | $(UV)
	$(UV) build

# The contract that CI's `buf breaking` holds later ones to. Renew it with each release.
snapshot:
	buf build proto --exclude-source-info -o proto/snapshot.binpb

# What tests/release holds later versions to. Renew it with each release, once `make test` passes.
pin-release: setup
	$(BIN)/python -m tests.release

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
