# `make test-aarch64`: the wheel and the runtimes' real aarch64 wheels, emulated on x86-64.
ARM_PYTHON := build/aarch64-python
ARM_EMULATOR := build/aarch64-emulator
ARM_GUEST := build/aarch64/guest
# Which C tests the guest runs, as a regular expression.
ONLY ?= placement|blocks|frames|random|overdraft|sizing|reuse|stats_page|trace|threads
ARM_TOOLS := $(CURDIR)/$(COMPILERS)/bin/aarch64-conda-linux-gnu
ARM_PIP := $(DEV)/bin/pip install -q --upgrade --only-binary :all: \
	--python-version 3.11 --target $(ARM_PYTHON)/lib/python3.11/site-packages \
	$(foreach minor,$(shell seq 17 28),--platform manylinux_2_$(minor)_aarch64) \
	--platform manylinux2014_aarch64
ARM_HOOK_TESTS := $(addprefix test-aarch64-,numpy onnxruntime torch tensorflow malloc)

.PHONY: test-aarch64 test-aarch64-core test-aarch64-hooks $(ARM_HOOK_TESTS)
test-aarch64: test-aarch64-core test-aarch64-hooks

# The C tests on a real kernel with 16 KiB pages, whose huge pages are 32 MiB.
test-aarch64-core: build/aarch64/build.ninja build/aarch64-kernel
	$(call from_debian,qemu-system-arm cpio)
	$(call in_venv,$(COMPILERS)) ninja -C build/aarch64 --quiet
	rm -rf $(ARM_GUEST) && mkdir -p $(ARM_GUEST)/tests
	$(ARM_TOOLS)-gcc -static tests/aarch64/init.c -o $(ARM_GUEST)/init
	find build/aarch64/tests/native -type f -executable -regextype awk -regex '.*/test_($(ONLY))' \
		-exec ln {} $(ARM_GUEST)/tests \;
	cd $(ARM_GUEST) && find . | cpio --quiet -o -H newc >../guest.cpio
	qemu-system-aarch64 -M virt -cpu neoverse-n1 -smp 2 -m 4G -nographic -nic none -no-reboot \
		-kernel build/aarch64-kernel -initrd $(ARM_GUEST).cpio -append 'quiet panic=-1' \
		</dev/null | tee $(ARM_GUEST).log
	grep -q '^0 failed with pages of 16384 bytes' $(ARM_GUEST).log

build/aarch64-kernel:
	mkdir -p $(@D)
	tests/aarch64/fetch-kernel $@

test-aarch64-hooks: $(ARM_HOOK_TESTS)

$(ARM_HOOK_TESTS): test-aarch64-%: $(ARM_PYTHON)/.installed $(ARM_EMULATOR)/execute
	tests/aarch64/python -m pytest --disable-plugin-autoload -p pytest_timeout \
		-m 'not matrix' @tests/aarch64/chosen/$*.txt $(ARGS)

build/aarch64/build.ninja: | $(COMPILERS)/.ready
	$(call in_venv,$(COMPILERS)) meson setup $(@D) >/dev/null \
		-Dnative_tests=true -Dwerror=true -Dbuildtype=debugoptimized \
		--cross-file build-support/aarch64.ini --cross-file tests/native/aarch64.ini

# This build of qemu passes each execve on to a program of our choice. It garbles the arguments of
# one that is found through PATH, so choose no test that runs a compiler.
$(ARM_EMULATOR)/.ready:
	micromamba create -qy -p $(CURDIR)/$(@D) -c conda-forge qemu-execve-aarch64
	touch $@

$(ARM_EMULATOR)/execute: tests/aarch64/execute.c $(ARM_EMULATOR)/.ready
	cc -static -D_GNU_SOURCE -DEMULATOR='"$(CURDIR)/$(@D)/bin/qemu-execve-aarch64"' $< -o $@

# Later builds of torch for aarch64 need gigabytes of CUDA. pip would add it to this one too, since
# it picks dependencies for the machine that it runs on.
$(ARM_PYTHON)/.ready: | $(DEV)/bin/pip
	micromamba create -qy -p $(CURDIR)/$(@D) -c conda-forge --platform linux-aarch64 \
		python=3.11 libstdcxx
	$(ARM_PIP) --group runtime --group runner onnx onnxruntime tensorflow
	$(ARM_PIP) --no-deps torch==2.9.1
	touch $@

$(ARM_PYTHON)/.installed: $(ARM_PYTHON)/.ready $(SOURCES)
	$(MAKE) wheel-aarch64
	$(ARM_PIP) --no-deps dist/*_aarch64.whl
	touch $@
