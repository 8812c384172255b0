# Every target makes the virtual environment that it needs.
PYTHON ?= python3
# Extra arguments for the test runner: pytest, tox or meson.
ARGS ?=
# Tests that run at once. 0 runs them in pytest's own process.
JOBS ?= 2
FUZZ_SECONDS ?= 60
# The oldest glibc that `make wheels` serves.
GLIBC := 2.28
MATRIX_CONFIGS ?= $(wildcard tests/matrix/*.ini)

DEV := .venv
ALL := build/venv-all
DEMO := build/venv-demo
MATRIX := build/venv-matrix
COMPILERS := build/compilers
NEWEST := build/python-3.15

PACKAGE_FOLDERS := native allocator profiler integrations bench cli
SOURCES := $(shell find $(PACKAGE_FOLDERS) -not -path '*/__pycache__*') meson.build pyproject.toml
C_FILES := $(shell find $(PACKAGE_FOLDERS) tests $(wildcard examples) \
	-name '*.c' -o -name '*.cpp' -o -name '*.h')

# With worksteal a file's tests mostly stay in one process, so its fixtures are made once.
PYTEST = pytest -n $(JOBS) --dist worksteal
# The C tests that take seconds each, which `make quick` leaves out.
SLOW_C_TESTS := faults fork ledger pages requests restricted

in_venv = PATH="$(CURDIR)/$(1)/bin:$$PATH"
from_debian = dpkg --status $(1) >/dev/null 2>&1 || { apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $(1); }

.PHONY: demo install editable test test-native test-all test-guest test-guest-quick test-matrix soak
.PHONY: test-corpus test-large test-large-pages test-pythons fuzz lint format wheel wheels clean
.PHONY: quick test-python install-large install-linters
.PRECIOUS: %/bin/pip

demo: $(DEMO)/.installed
	$(DEMO)/bin/inferpool bench

install: $(DEV)/.installed build/typed

install-large: $(ALL)/.installed

install-linters: $(DEV)/.linters

# Python edits take effect at once and C edits on the next import. `make install` undoes it.
editable: $(DEV)/.ready build/typed
	$(call in_venv,$(DEV)) pip install -q --no-build-isolation --no-deps -e .
	rm -f $(DEV)/.installed

# `doctor` stands in for the hooks' tests, which each start a process.
quick: install install-linters build/plain/build.ninja
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(call in_venv,$(DEV)) ninja -C build/plain --quiet
	$(call in_venv,$(DEV)) meson test -C build/plain --print-errorlogs --quiet \
		$(addprefix --exclude=,$(SLOW_C_TESTS))
	ORT_DISABLE_TELEMETRY=1 $(DEV)/bin/inferpool doctor >build/doctor.txt || { cat build/doctor.txt; false; }
	$(call in_venv,$(DEV)) $(PYTEST) --quick -q $(ARGS)

test: test-native test-python

test-python: install
	$(call in_venv,$(DEV)) $(PYTEST) $(ARGS)

test-native: test-plain test-asan test-tsan

test-plain test-asan test-tsan: test-%: build/%/build.ninja
	$(call in_venv,$(DEV)) ninja -C build/$* --quiet
	$(call in_venv,$(DEV)) meson test -C build/$* --print-errorlogs

# The C tests under the rules of a kernel with 64 KiB pages.
test-large-pages: build/plain/build.ninja
	$(call in_venv,$(DEV)) ninja -C build/plain --quiet
	echo $$((512 << 20)) >build/plain/huge_page_size
	cc -D_GNU_SOURCE -DHUGE_PAGE_SIZE_FILE='"$(CURDIR)/build/plain/huge_page_size"' -shared -fPIC \
		tests/native/large_pages.c -o build/plain/large_pages.so
	$(call in_venv,$(DEV)) meson test -C build/plain --print-errorlogs \
		--wrapper 'env LD_PRELOAD=$(CURDIR)/build/plain/large_pages.so' $(ARGS)

test-all: test test-large

test-large: $(ALL)/.installed
	$(call in_venv,$(ALL)) $(PYTEST) -m 'large and not matrix' $(ARGS)

GUEST_PACKAGES := busybox-static e2fsprogs qemu-system-x86
test-guest: GUEST_PYTEST = $(call in_venv,$(ALL)) pytest
test-guest: install-large
test-guest-quick: GUEST_PYTEST = $(call in_venv,$(DEV)) pytest -k v2
test-guest-quick: install
test-guest test-guest-quick:
	dpkg --status $(GUEST_PACKAGES) >/dev/null 2>&1 && test -d build/guest-kernel || { \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -y --no-install-recommends $(GUEST_PACKAGES); }
	$(GUEST_PYTEST) -m guest tests/guest $(ARGS)

test-matrix: wheel $(MATRIX)/bin/pip
	$(MATRIX)/bin/pip install -q tox
	set -e; for config in $(MATRIX_CONFIGS); do \
		$(MATRIX)/bin/tox -c $$config --root . --workdir build/tox --installpkg dist/*.whl $(ARGS); \
	done

# The x86-64 wheel on the newest Python, and builds for musl and for a Python without the GIL.
test-pythons: wheel-x86_64 $(NEWEST)/.ready build/python-3.14t/bin/python
	$(call from_debian,musl-tools)
	$(NEWEST)/bin/pip install -q --force-reinstall --no-deps dist/*_x86_64.whl
	$(call in_venv,$(NEWEST)) $(PYTEST) -m 'matrix or not large' \
		-k 'not onnx and not either_order and not test_ray' tests/packaging/test_other_builds.py \
		tests/packaging/test_wheel.py tests/integrations/numpy/test_numpy_limit.py \
		tests/integrations/numpy/test_callers.py \
		tests/integrations/test_activation.py tests/integrations/test_workers.py $(ARGS)

test-corpus: $(ALL)/.installed
	$(ALL)/bin/python tests/profiler/corpus/judge.py $(ARGS)

include tests/aarch64/targets.mk

soak: $(ALL)/.installed test-plain
	build/plain/tests/native/test_threads 70000000
	cd tests && ../$(ALL)/bin/python -m support.soak 10000

# Needs clang with libFuzzer.
fuzz: fuzz-settings fuzz-sequence

fuzz-%:
	mkdir -p build/fuzz/$*-corpus
	clang -std=c11 -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover \
		-Inative/include -Inative/src -Itests/native -o build/fuzz/$* \
		tests/fuzz/$*.c tests/native/harness.c native/src/*/*.c
	cd build/fuzz && ./$* -max_total_time=$(FUZZ_SECONDS) -max_len=600 $*-corpus

lint: install install-linters build/plain/build.ninja
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy
	PYTHONPATH=.ci $(DEV)/bin/lint-imports --no-cache --no-logo
	$(DEV)/bin/clang-format --dry-run --Werror $(C_FILES)
	$(call in_venv,$(DEV)) ninja -C build/plain --quiet
	$(call in_venv,$(DEV)) .ci/ladder native/src build/plain
	$(call in_venv,$(DEV)) .ci/clang-tidy $(DEV)/build build/plain

format: install-linters
	$(DEV)/bin/ruff check --fix-only
	$(DEV)/bin/ruff format
	$(DEV)/bin/clang-format -i $(C_FILES)

wheel: $(DEV)/.ready
	rm -rf dist build/wheel
	$(call in_venv,$(DEV)) pip wheel -q --no-build-isolation --no-deps -w build/wheel .
	$(call in_venv,$(DEV)) auditwheel repair -w dist build/wheel/*.whl

# For slim images of either architecture, whichever this machine's is.
wheels: wheel-x86_64 wheel-aarch64

wheel-x86_64 wheel-aarch64: wheel-%: $(COMPILERS)/.ready
	rm -rf dist/*_$*.whl build/wheel-$*/*.whl
	$(call in_venv,$(COMPILERS)) _PYTHON_HOST_PLATFORM=linux-$* \
		pip wheel -q --no-build-isolation --no-deps -w build/wheel-$* -Cbuild-dir=build/wheel-$* \
		-Csetup-args=--cross-file=$(CURDIR)/build-support/$*.ini .
	$(call in_venv,$(COMPILERS)) auditwheel repair -w dist build/wheel-$*/*.whl
	ls dist/*manylinux_$(subst .,_,$(GLIBC))_$*.whl

clean:
	rm -rf build dist $(DEV)

%/bin/pip:
	$(PYTHON) -m venv $*
	$*/bin/pip install -q 'pip>=25.1'

$(DEMO)/.installed: $(SOURCES) | $(DEMO)/bin/pip
	$(DEMO)/bin/pip install -q '.[bench]'
	touch $@

build/python-%/bin/python:
	micromamba create -qy -p $(CURDIR)/build/python-$* -c conda-forge pip \
		'python=$(subst t,,$*).*=*_cp$(subst .,,$*)'

$(NEWEST)/.ready: $(NEWEST)/bin/python
	$(@D)/bin/pip install -q --no-compile --group runtime --group runner meson ninja
	touch $@

# A wheel serves the Python that built it and all later ones, so this is the oldest.
$(COMPILERS)/.ready:
	micromamba create -qy -p $(CURDIR)/$(@D) -c conda-forge python=3.10 'pip>=25.1' \
		$(foreach arch,64 aarch64,gxx_impl_linux-$(arch)=14 sysroot_linux-$(arch)=$(GLIBC))
	rm -f $(@D)/lib/gcc/*/*/specs  # these would put this folder on every library's search path
	$(@D)/bin/pip install -q --group build
	touch $@

$(DEV)/.ready: GROUP := test
$(ALL)/.ready: GROUP := large
$(DEV)/.linters: GROUP := lint
$(DEV)/.ready $(DEV)/.linters: | $(DEV)/bin/pip
$(ALL)/.ready: | $(ALL)/bin/pip
$(DEV)/.ready $(ALL)/.ready $(DEV)/.linters: pyproject.toml
	$(@D)/bin/pip install -q --group $(GROUP)
	touch $@

# Tests run against the installed package, as users get it.
$(DEV)/.installed $(ALL)/.installed: %/.installed: %/.ready $(SOURCES)
	$(call in_venv,$*) pip install -q --no-build-isolation --no-deps \
		-Cbuild-dir=$*/build -Csetup-args=-Dwerror=true .
	touch $@

# The source folders under the names they import as, for mypy and editors.
build/typed: allocator
	rm -rf $@ && mkdir -p $@/inferpool
	ln -sr allocator/*.py allocator/*.pyi profiler integrations bench cli $@/inferpool/

build/plain/build.ninja: SANITIZERS := none
build/asan/build.ninja: SANITIZERS := address,undefined
build/tsan/build.ninja: SANITIZERS := thread
build/%/build.ninja: | $(DEV)/.ready
	$(call in_venv,$(DEV)) meson setup build/$* >/dev/null -Dnative_tests=true -Dwerror=true \
		-Dbuildtype=debugoptimized -Db_sanitize=$(SANITIZERS)
