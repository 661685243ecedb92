PYTHON ?= python3
BIN = .venv/bin
DEMO := runs/demo-$(shell date +%Y-%m-%d-%H%M%S)
INSTALL = $(BIN)/uv pip install --quiet --only-binary :all:
INSTALL_PINNED = $(INSTALL) --python $(BIN)/python --constraint requirements.txt
ON_GPU = PYTHONPATH=$(CURDIR):$(CURDIR)/build/site PYTHONUNBUFFERED=1 $(PYTHON)
# Numba's cache does not distinguish bounds-checked code, so that code has a separate cache.
CHECK_BOUNDS = NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/build/bounds

list_tests = $(foreach name,$(1),$(or $(shell find tests -name test_$(name).py),$(error no test_$(name).py)))
CORE_TESTS = $(call list_tests,install checkers vector bad_input wrappers copies conversion files rendering task_language)

# The real path of the interpreter named $(1), if it is 3.12 or later. A pyenv shim runs only
# the selected version, so the second attempt selects the one in the name.
PRINT_PATH = -c 'import os, sys; assert sys.version_info >= (3, 12); print(os.path.realpath(sys.executable))' 2>/dev/null
find_python = $(shell $(1) $(PRINT_PATH) || PYENV_VERSION=$(1:python%=%) $(1) $(PRINT_PATH))
INTERPRETER := $(call find_python,$(PYTHON))
# A change of interpreter or requirements changes this name, which rebuilds .venv.
VENV := .venv/installed-$(firstword $(shell echo $(INTERPRETER) | cat - requirements.txt pyproject.toml setup.py | cksum))
HAS_ALL_EXTRAS = $(shell $(INTERPRETER) -c 'import sys; print("yes" * (sys.version_info < (3, 15)))')
# mypy's options where an extra is left out, so that its types are unknown.
ALLOW_MISSING_LIBRARIES = --disable-error-code import-not-found --no-warn-unused-ignores --allow-subclassing-any

.PHONY: demo test suite rllib-pin lint dist typecheck core-3.12 core-3.15
.PHONY: floors floors-features floors-libraries floors-cuda
.PHONY: docs benchmarks gpu gpu-tests gpu-benchmarks gpu-training gpu-wheels

demo: $(VENV)
	$(BIN)/gym-atlas train --out $(DEMO) --minutes 2 --evaluations 4
	$(BIN)/gym-atlas eval $(DEMO) --episodes 2 --gif $(DEMO)/agent.gif
	@echo "Watch the agent in $(DEMO)/agent.gif"

# Both cores stay busy: the single-process targets run two at a time, then the suite has two workers.
# A failure stops no other target.
test: .venv/libraries
	@status=0; \
	$(MAKE) --jobs=2 --output-sync=target --keep-going --no-print-directory core-3.12 core-3.15 rllib-pin typecheck lint || status=1; \
	$(MAKE) --no-print-directory suite && exit $$status

suite: .venv/libraries
	$(CHECK_BOUNDS) $(BIN)/pytest --numprocesses 2 --dist loadfile

# With the Gymnasium version that `ray[rllib]` pins.
rllib-pin: .venv/libraries
	rm -rf build/rllib
	$(if $(HAS_ALL_EXTRAS),,@echo "$@ did not run: Ray has no build for this Python"; exit;) \
	pin=$$(sed -n 's/^Requires-Dist: \(gymnasium.*\); extra == "rllib"/\1/p' .venv/lib/*/site-packages/ray-*/METADATA) && \
	$(INSTALL) --python $(BIN)/python --no-deps --target build/rllib "$$pin" && \
	$(CHECK_BOUNDS) PYTHONPATH=build/rllib $(BIN)/pytest $(call list_tests,rllib checkers)

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# The wheel is built from the sdist, so a file that either lacks is missed by the checks below.
dist: $(VENV)
	rm -rf dist
	$(BIN)/python -m build --quiet --quiet

# mypy follows the mapping of wrappers/ and baselines/ only in an installed tree.
typecheck: .venv/libraries dist
	rm -rf build/typecheck
	$(INSTALL_PINNED) --no-deps --link-mode copy --target build/typecheck dist/*.whl
	cp tests/packaging/typed_program.py build/typecheck
	cd build/typecheck && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache $(if $(HAS_ALL_EXTRAS),,$(ALLOW_MISSING_LIBRARIES)) -p gym_atlas -m typed_program

# The wheel with only the core dependencies: at their floors on 3.12, and the latest on 3.15.
# pytest is outside the environment, so that it cannot supply a missing dependency.
# The tests change file modes, so the files must not be hard links into uv's cache.
core-3.12: CONSTRAINTS = $(BIN)/python .ci/print_floors.py
core-3.15: CONSTRAINTS = cat requirements.txt
core-3.12 core-3.15: core-%: dist
	rm -rf build/$@
	@python="$(call find_python,python$*)"; \
	if [ -z "$$python" ]; then echo "$@ did not run: python$* was not found"; [ "$$CI" != true ]; exit; fi; \
	set -ex; \
	"$$python" -m venv --without-pip build/$@/venv; \
	$(CONSTRAINTS) > build/$@/constraints.txt; \
	$(INSTALL) --python build/$@/venv --constraint build/$@/constraints.txt --link-mode copy dist/*.whl; \
	$(INSTALL) --python build/$@/venv --constraint requirements.txt --target build/$@/pytest pytest; \
	PYTHONPATH=$(CURDIR)/build/$@/pytest NUMBA_CACHE_DIR=$(CURDIR)/build/$@/home/.cache/numba build/$@/venv/bin/python -P -m pytest -p no:cacheprovider $(CORE_TESTS)

# The extras at their floors on Python 3.12, in three environments because the floors conflict.
# Old releases call deprecated functions of their own dependencies.
floors: floors-features floors-libraries floors-cuda
floors-features: EXTRAS = cli baselines plots contexts lander pettingzoo
floors-features: TESTS = commands agent training contexts_report alp_gmm currot self_paced goal_gan context_domains teams
floors-libraries: EXTRAS = libraries
floors-libraries: TESTS = libraries libraries_arrays sb3 rllib
floors-cuda: EXTRAS = cuda
floors-cuda: TESTS = cuda cuda_compiler
floors-features floors-libraries floors-cuda: $(VENV)
	$(or $(call find_python,python3.12),$(error $@ needs python3.12)) -m venv --clear --without-pip build/$@
	$(BIN)/python .ci/print_floors.py $(EXTRAS) > build/$@/floors.txt
	$(INSTALL) --python build/$@ --requirement build/$@/floors.txt --editable ".[baselines,contexts,dev]"
	NUMBA_CACHE_DIR=$(CURDIR)/build/floors-cache build/$@/bin/pytest -p no:cacheprovider -W ignore::DeprecationWarning $(call list_tests,$(TESTS))

# The manual and the API reference, in build/docs/index.html.
docs: .venv/libraries
	$(INSTALL_PINNED) --editable ".[docs]"
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

benchmarks: .venv/libraries
	$(INSTALL_PINNED) --editable ".[benchmarks]"
	$(BIN)/pytest benchmarks/timing --benchmark-quiet

# For a machine with a GPU and perhaps no network, so without .venv. docs/cuda.md says what it needs.
gpu:
	rm -rf build/site
	$(if $(wildcard build/wheels/*.whl),$(PYTHON) -m pip install --quiet --no-index --no-deps --target build/site build/wheels/*.whl)
	$(ON_GPU) -c "from gym_atlas.cuda.gpu import open_gpu; open_gpu('cuda')"
	$(MAKE) --keep-going gpu-tests gpu-benchmarks gpu-training

gpu-tests:
	$(ON_GPU) -m pytest -rs -k 'hardware or improves_solve_rate and cuda' $(call list_tests,cuda cuda_curricula cave training)

gpu-benchmarks:
	$(ON_GPU) -m pytest -rs --benchmark-quiet benchmarks/timing/test_cuda.py

gpu-training:
	$(ON_GPU) -c "from gym_atlas.baselines.cli.entry_point import main; main()" train --device cuda --envs 32768 --minutes 1 --evaluations 2

# For a GPU machine with Python 3.12 on x86-64 Linux. Only pydantic's core is compiled.
gpu-wheels:
	rm -rf build/wheels
	$(PYTHON) -m pip download --quiet --constraint requirements.txt --no-deps --only-binary=:all: --dest build/wheels gymnasium farama-notifications minigrid cloudpickle lark tyro docstring-parser typeguard xminigrid
	$(PYTHON) -m pip download --quiet --constraint requirements.txt --only-binary=:all: --python-version 3.12 --platform manylinux2014_x86_64 --dest build/wheels pydantic

$(VENV):
	$(or $(INTERPRETER),$(error PYTHON must be Python 3.12 or later, got "$(PYTHON)")) -m venv --clear .venv
	$(BIN)/pip install --quiet --only-binary :all: --constraint requirements.txt uv
	$(INSTALL_PINNED) --editable ".[baselines,plots,dev]"
	touch $@

.venv/libraries: $(VENV)
	$(INSTALL_PINNED) --editable ".[contexts,lander,pettingzoo,cuda,libraries]"
	touch $@
