# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-system lint bench

demo: .venv/.has-base
	$(BIN)/caboose demo

test: .venv/.has-test .venv/.has-composer
	$(BIN)/pytest -n 2 -m 'not system'

# Needs `chromium` on PATH.
test-system: .venv/.has-test .venv/.has-seaweedfs
	$(BIN)/pytest -n 2 -m system

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/trainer_step.py
	$(BIN)/python benchmarks/gpu_tensors.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Composer pins an older torch, and needs a torchvision that keeps Lightning from importing beside a CPU
# torch. So it gets a directory of its own, which only its tests put on the path.
.venv/.has-composer: Makefile | $(BIN)/pip
	rm -rf .venv/composer
	$(BIN)/pip install --quiet --target .venv/composer --no-deps mosaicml==0.32.1 torchvision==0.28.0 \
		torch_optimizer pytorch_ranger 'coolname<3' tabulate 'py-cpuinfo<10'
	$(BIN)/pip install --quiet --target .venv/composer --no-warn-conflicts \
		requests 'importlib-metadata<9' 'mosaicml-cli<0.8'
	touch $@

.venv/.has-seaweedfs: | $(BIN)/pip
	@command -v weed >/dev/null || command -v micromamba >/dev/null || \
		{ echo "These tests need SeaweedFS: put weed, or micromamba to fetch it, on PATH." >&2; exit 1; }
	command -v weed >/dev/null || micromamba create --quiet --yes --prefix "$$PWD/.venv/seaweedfs" \
		--override-channels -c conda-forge 'seaweedfs>=4.18'
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
