# Every target makes the environment that it needs, from nothing but Python, git and make.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST_FLAGS ?= -n auto --maxprocesses 8 --dist loadgroup
# `make cross` compiles one sample of a rule for each mode and back end. With `samples` it compiles
# all of them, in every dtype, which takes hours.
CROSS ?= rules
JOBS ?= 2
# The interpreters for `make versions`, by name or by path.
PYTHONS ?= python3.11 python3.12 python3.13 python3.14
# The parts of the suite that are run under emulation: machine code, the front end and the corpus.
EMULATED ?= tests/backends tests/frontend tests/corpus
# The lower bounds of hatch_build.py, or the first releases that run on each Python.
OLDEST = "numpy==2.0.*; python_version<'3.13'" "numpy==2.1.*; python_version=='3.13'" \
	"numpy==2.3.*; python_version>='3.14'" \
	"gast==0.6.*" "llvmlite==0.45.*; python_version<'3.14'" "llvmlite==0.46.*; python_version>='3.14'"

.PHONY: example test lint docs cross fuzz fuzz-native fuzz-transforms packages installs versions \
	test-mkl test-windows test-arm clean

example: $(VENV)/.examples
	$(BIN)/python examples/nile_kalman.py

# Many tests start a new process, which needs bytecode even where Python is told to write none.
# The workers use every core already, so BLAS's own threads would only fight them.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q tapec runtime
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual in site/. Its search needs a server: `python -m http.server -d site`.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

# Every rule, in every mode, on every back end.
cross: $(VENV)/.dev
	TAPEC_CROSS=$(CROSS) OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --quiet $(PYTEST_FLAGS) \
		tests/rules/test_every_rule.py tests/rules/scipy

fuzz: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.random_programs $(FUZZ_FLAGS)

fuzz-native: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.random_programs \
		--brief --threads --backends native --seeds 0:30000 --jobs $(JOBS) $(FUZZ_FLAGS)

fuzz-transforms: $(VENV)/.dev
	set -e; for mode in jit vmap sparse_jacobian sparse_hessian; do \
		OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.random_programs --mode $$mode \
			--brief --backends native --seeds 0:5000 --jobs $(JOBS) $(FUZZ_FLAGS); \
	done

# Gradients through other people's packages, which get an environment of their own.
packages:
	$(PYTHON) -m venv $(VENV)-packages
	$(VENV)-packages/bin/pip install --quiet --editable . -r benchmarks/packages/requirements.txt
	$(VENV)-packages/bin/python -m benchmarks.packages

# Installs a wheel of the working tree, then the last commit, each in a bare environment.
installs:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	cp tests/installed.py "$$scratch"; cd "$$scratch"; \
	$(PYTHON) -m venv wheel; $(PYTHON) -m venv git; \
	wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "$(CURDIR)"; \
	wheel/bin/pip install --quiet dist/*.whl; \
	git/bin/pip install --quiet "git+file://$(CURDIR)"; \
	for way in wheel git; do TAPEC_CACHE_DIR="$$scratch/$$way/cache" $$way/bin/python -I installed.py; done

# Runs the tests on each Python, with the oldest and with the newest dependencies.
versions:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; failed=; \
	for python in $(PYTHONS); do for age in oldest newest; do \
		"$$python" -m venv --clear "$$scratch"; \
		if [ $$age = oldest ]; then set -- $(OLDEST); else set --; fi; \
		"$$scratch/bin/pip" install --quiet --editable ".[dev]" "$$@"; \
		"$$scratch/bin/python" -c "import sys, numpy; print(sys.version, 'NumPy', numpy.__version__)"; \
		"$$scratch/bin/python" -m pytest --quiet $(PYTEST_FLAGS) || failed="$$failed $$python:$$age"; \
	done; done; \
	[ -z "$$failed" ] || { echo "Failed on:$$failed"; exit 1; }

# Python 3.14 with MKL, from conda-forge.
test-mkl:
	tests/platforms/run mkl $(PYTEST_FLAGS)

# Windows under Wine, and Linux on ARM under QEMU.
test-windows test-arm: test-%: $(VENV)/pyvenv.cfg
	PIP=$(BIN)/pip tests/platforms/run $* $(PYTEST_FLAGS) $(EMULATED)

clean:
	rm -rf $(VENV) $(VENV)-packages .venv-platforms site dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('tapec needs Python 3.11 or later. Try: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples $(VENV)/.docs $(VENV)/.dev: $(VENV)/.%: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
