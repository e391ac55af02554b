# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PAGE := sidecar/caboose_sidecar/api/static sidecar/caboose_sidecar/report/static
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs --only-binary grpcio

# From conda-forge, for `make test-system`.
PROGRAMS := 'seaweedfs>=4.18' actionlint buildah docker-compose etcd kubernetes-client kubernetes-server prometheus shellcheck

# From conda-forge, for `make test-versions`. Each has Caboose's dependencies, and Caboose itself is left out.
VERSIONS := lowest 3.12 3.13 3.14 free-threaded old-frameworks
CONDA_lowest := python=3.10 setuptools
CONDA_3.12 := python=3.12
CONDA_3.13 := python=3.13
CONDA_3.14 := python=3.14
CONDA_free-threaded := python-freethreading=3.14
CONDA_old-frameworks := python=3.10 'pytorch=2.4=cpu_generic*'
PIP_old-frameworks := 'transformers==4.57.*' 'accelerate==1.3.*' 'lightning==2.2.*' 'setuptools<80'
UV_lowest := --resolution lowest-direct
# TensorBoard's server needs grpcio, which has no free-threaded wheel. Caboose does not.
UV_free-threaded := --excludes tests/installation/not-free-threaded.txt

.PHONY: demo test test-all test-frameworks test-gpu test-system test-versions soak lint lint-page bench

demo: .venv/.has-base
	$(BIN)/caboose demo

# The core suite. Its tests spend much of their time waiting, so it has more workers than a small machine has cores.
test: .venv/.has-test
	$(BIN)/pytest -n 4 -m core

test-all: test test-frameworks test-system test-versions

test-frameworks: .venv/.has-test-all .venv/.has-composer .venv/.has-deepspeed .venv/.has-tensorflow
	$(BIN)/pytest -n 3 -m '(extended or framework or gpu) and not system'

# Needs an NVIDIA GPU, and two for the jobs with NCCL.
test-gpu: .venv/.has-test .venv/.has-bench
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU.")'
	$(BIN)/pytest -m gpu $$(grep -rl --include='test_*.py' mark.gpu tests)
	$(BIN)/python benchmarks/gpu_step.py 20
	$(BIN)/python benchmarks/diagnosis.py --gpu

# Needs root, for namespaces and mounts, and the Debian packages that .ci/run installs.
test-system: .venv/.has-test-all .venv/.has-programs
	$(BIN)/pytest -n 3 -m system

# Needs micromamba, and fetches each Python, the lowest dependencies and the oldest frameworks.
test-versions: .venv/.has-test-all $(VERSIONS:%=.venv/.has-conda-%)
	$(BIN)/pytest -n 2 --dist=load -m versions

# Needs root, to mount the small disks that it fills.
soak: .venv/.has-base
	PYTHONPATH=tests $(BIN)/python -m soak $(SOAK)

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Node.js.
lint-page: node_modules/.installed
	node_modules/.bin/eslint $(PAGE)
	node_modules/.bin/prettier --check $(PAGE:=/*.js)

node_modules/.installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

bench: .venv/.has-bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/call_shapes.py
	$(BIN)/python benchmarks/kill_loss.py
	$(BIN)/python benchmarks/tail.py
	$(BIN)/python benchmarks/many_clients.py
	$(BIN)/python benchmarks/many_ranks.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/trainer_step.py
	$(BIN)/python benchmarks/gpu_step.py
	$(BIN)/python benchmarks/answers.py
	$(BIN)/python benchmarks/study.py
	$(BIN)/python benchmarks/parquet_export.py
	$(BIN)/python benchmarks/attempts.py
	$(BIN)/python benchmarks/account.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/profiler_cost.py
	$(BIN)/python benchmarks/watch_cost.py
	$(BIN)/python benchmarks/diagnosis.py
	$(BIN)/python benchmarks/diagnosis.py --held-out
	$(BIN)/python benchmarks/diagnosis.py --peer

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

# Accelerate and transformers behave differently once they can import DeepSpeed.
.venv/.has-deepspeed: Makefile | $(BIN)/pip
	rm -rf .venv/deepspeed
	$(BIN)/pip install --quiet --target .venv/deepspeed --no-deps deepspeed==0.20.4 einops hjson msgpack 'py-cpuinfo<10'
	touch $@

# TensorBoard and transformers behave differently once they can import TensorFlow.
.venv/.has-tensorflow: Makefile | $(BIN)/pip
	$(PYTHON) -m venv .venv/tensorflow
	.venv/tensorflow/bin/pip install --quiet --no-compile tensorflow-cpu tensorboard
	touch $@

.venv/.has-programs: Makefile | $(BIN)/pip
	@command -v micromamba >/dev/null || \
		{ echo "These tests fetch their programs with micromamba: put it on PATH." >&2; exit 1; }
	rm -rf .venv/programs
	micromamba create --quiet --yes --prefix "$$PWD/.venv/programs" --override-channels -c conda-forge $(PROGRAMS)
	# conda-forge's Prometheus has no promtool, and installing Debian's would start a server.
	cd .venv/programs && apt-get download -qq prometheus && dpkg-deb --fsys-tarfile prometheus_*.deb \
		| tar --extract --strip-components=2 ./usr/bin/promtool && rm prometheus_*.deb
	touch $@

.venv/.has-conda-%: Makefile pyproject.toml | .venv/.has-test-all
	rm -rf .venv/conda/$*
	micromamba create --quiet --yes --prefix "$$PWD/.venv/conda/$*" --override-channels -c conda-forge pip $(CONDA_$*)
	$(UV_INSTALL) --python .venv/conda/$*/bin/python $(UV_$*) --requirements pyproject.toml $(PIP_$*)
	$(UV_INSTALL) --python .venv/conda/$*/bin/python pytest pytest-timeout pytest-xdist hypothesis
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
