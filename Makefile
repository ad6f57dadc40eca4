# The front door. Each target sets up what it needs, in a cache outside the checkout.

KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: help demo test lint test-host test-guest format module clean
.NOTPARALLEL:

help:
	@echo 'make demo    boot a guest, trace a workload, and print its log and profile'
	@echo 'make test    run the linters, the host tests and the guest tests'
	@echo 'make module  build target/module/local/iotracer.ko for the kernel in KDIR'
	@echo 'make format  format the Rust sources'
	@echo 'make clean   remove what was built, but not the cache'

demo:
	@vm/run < scripts/demo

test: lint test-host test-guest

lint:
	@scripts/lint

test-host:
	@scripts/make-toolchain
	@scripts/enter tools cargo test --locked --workspace

test-guest:
	@tests/run-all

format:
	@scripts/lint --fix

module:
	@scripts/build-module "$(KDIR)" target/module/local

clean:
	rm -rf target
