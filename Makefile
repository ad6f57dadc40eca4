# The front door. Each target sets up what it needs, in a cache outside the checkout.

PREFIX ?= /usr/local
KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: help demo tool static install deb deb-arm64 test lint test-host test-guest test-kernels test-arm64 test-clang test-stalls test-crashes test-tools test-install coverage bench stress format module clean
.NOTPARALLEL:

help:
	@echo 'make demo          boot a guest, trace SQLite beside a backup, and explain its slowest call'
	@echo 'make tool          build iotracectl as target/tree/release/iotracectl'
	@echo 'make static        build it as target/static/iotracectl, which needs no library'
	@echo 'make install       install it in PREFIX, with its manual and the source of the module'
	@echo 'make deb           make a Debian package of the same in target/debian'
	@echo 'make deb-arm64     cross-build one for arm64'
	@echo 'make module        build target/module/local/iotracer.ko for the kernel in KDIR'
	@echo 'make test          run the linters, the host tests and the guest tests'
	@echo 'make test-kernels  run the whole suite on the kernels where make test runs a sample'
	@echo 'make test-arm64    run the tests of recording and of the tree in arm64 guests'
	@echo 'make test-clang    run those of recording on a kernel that clang builds here at -O2'
	@echo 'make test-stalls   stage each kind of wait, dozens of culprits and hung disks'
	@echo 'make test-crashes  hold durability against 400 power cuts, and against PostgreSQL'
	@echo 'make test-tools    check the exports with their own readers'
	@echo 'make test-install  try each way of installing, in a guest'
	@echo 'make coverage      measure how much of the core the host tests reach'
	@echo 'make bench         measure the speed of report and the cost of record'
	@echo 'make stress        abuse the module on a debug kernel, and eBPF on the stock ones'
	@echo 'make format        format the Rust sources'
	@echo 'make clean         remove what was built, but not the cache'

demo:
	@mkdir -p target/demo
	@vm/run --share target/demo < scripts/demo
	@echo; echo 'The trace and the page are in target/demo.'

tool:
	@scripts/build tool

static:
	@scripts/build static

# Under sudo this must not build again what the user has just built.
install:
	@[ -n "$$SUDO_USER" -a -x target/tree/release/iotracectl ] || scripts/build tool
	@scripts/install "$(DESTDIR)" "$(PREFIX)"

deb:
	@scripts/make-deb

deb-arm64:
	@scripts/make-deb arm64

test: lint test-host test-guest

lint:
	@scripts/lint

test-host:
	@scripts/make-toolchain
	@scripts/enter tools cargo test --locked --workspace

test-guest:
	@tests/run-all

test-kernels:
	@tests/run-all kernels

test-arm64:
	@tests/run-all arm64

test-clang:
	@tests/run-all clang

test-stalls:
	@tests/run-all stalls

test-crashes:
	@tests/run module 7.3 answers::crashes

test-tools:
	@tests/tools/run

test-install:
	@tests/install/run

coverage:
	@scripts/coverage

bench:
	@tests/bench/run

stress:
	@scripts/check-cfi
	@tests/stress

format:
	@scripts/lint --fix

module:
	@scripts/build-module "$(KDIR)" target/module/local

clean:
	rm -rf target
