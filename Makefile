# Each target does all of its own set-up. `make` alone lists them.

target := $(abspath $(or $(CARGO_TARGET_DIR),target))
ARCH = $(shell uname -m)
FUZZ_SECONDS = 180
STEPS = 1000000
SEED =
is_native_x86 = $(and $(filter x86_64,$(ARCH)),$(filter x86_64,$(shell uname -m)))
modules := -p nss_warm -p pam_warm

# The suites are found by their files, so that one of the three targets runs each of them.
suites_in = $(basename $(notdir $(wildcard $(1)/tests/*.rs) $(patsubst %/main.rs,%,$(wildcard $(1)/tests/*/main.rs))))
package_suites := kernel upgrade
lab_suites := $(filter-out quick $(package_suites),$(call suites_in,tests) $(call suites_in,bench))
quick_suites := $(filter-out $(lab_suites) $(package_suites),$(call suites_in,*))

.PHONY: help build demo test fetch-lab test-lab simulate lint bench release install package test-package fuzz check-fuzz

help:
	@echo 'make demo               show lookups through glibc in a private namespace'
	@echo 'make test               run the tests that need no root and no servers; TESTS=WORD picks some'
	@echo 'make test-lab           run the tests against real servers (root); TESTS=WORD picks some'
	@echo 'make simulate           run the simulation for STEPS=1000000; SEED=N repeats a run'
	@echo 'make lint               rustfmt, clippy and shellcheck'
	@echo 'make bench              compare with sssd, nscd, nslcd and NIS (root); options go in BENCH='
	@echo 'make install DESTDIR=D  build for this machine and lay the files out under D'
	@echo 'make package            build a .deb and an .rpm into dist/; ARCH=aarch64 for ARM'
	@echo 'make test-package       build the packages from a clone of HEAD, and test them and upgrades to them (root)'
	@echo 'make fuzz               fuzz each parser; FUZZ_SECONDS=180 each, FUZZ=NAME picks some'
	@echo 'make check-fuzz         check that the fuzz targets compile'

# Programs and tests are built in one go, or the libraries would be built twice, with different features.
build:
	cargo build --locked --workspace --bins --tests
	cargo build --locked $(modules) --profile module

release:
	cargo build --locked --release -p nsswarm -p nsswarm-bench
	cargo build --locked $(modules) --profile module

demo:
	cargo build --locked -p nsswarm -p nsswarm-lab --bins
	cargo build --locked -p nss_warm --profile module
	$(target)/debug/nsswarm-demo

test: build
	cargo test --locked --workspace --no-fail-fast --lib --bins $(addprefix --test ,$(quick_suites)) -- $(TESTS)

# A tool that cannot be fetched is reported by the tests that need it.
fetch-lab:
	scripts/setup
	for tool in zig glibc-$(ARCH) debian debian-sssd; do scripts/tool $$tool >/dev/null || :; done

# The downloads run beside the build.
test-lab:
	@test "$$(id -u)" = 0 || { echo 'The lab runs real servers in private namespaces: run it as root.' >&2; exit 1; }
	$(MAKE) fetch-lab & $(MAKE) build; built=$$?; wait $$! && exit $$built
	cargo test --locked --workspace --no-fail-fast $(addprefix --test ,$(lab_suites)) -- --test-threads=4 $(TESTS)

simulate:
	NSSWARM_SIMULATION_STEPS=$(STEPS) NSSWARM_SIMULATION_SEED=$(SEED) cargo test --locked --release -p nsswarm --lib simulation

lint:
	command -v shellcheck >/dev/null || scripts/setup
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked $(modules) --profile module -- -D warnings
	grep -rIlE '^#!/(usr/)?bin/(env )?(ba)?sh' --exclude='*.md' --exclude-dir=.git --exclude-dir=target . | xargs shellcheck

bench: release
	scripts/setup
	ls dist/nsswarm_*.deb >/dev/null 2>&1 || $(MAKE) package
	$(target)/release/nsswarm-bench compare --out $(target)/bench $(BENCH)

install: release
	scripts/lay-out $(target)/release $(target)/module/libnss_warm.so '$(DESTDIR)/'
	test -n '$(DESTDIR)' || /usr/lib/nsswarm/lifecycle install

package:
	scripts/package $(ARCH) dist

# For another architecture, only the tests of the files themselves can run. The emulated machine is an x86_64.
test-package:
	scripts/setup
	$(MAKE) build
	rm -rf $(target)/clone
	git clone --quiet file://$(CURDIR) $(target)/clone
	CARGO_TARGET_DIR=$(target)/clone-build $(MAKE) -C $(target)/clone package ARCH=$(ARCH)
	NSSWARM_PACKAGES=$(target)/clone/dist NSSWARM_ARCH=$(ARCH) cargo test --locked --workspace --test package -- \
		--test-threads=4 $(if $(filter $(ARCH),$(shell uname -m)),,old_glibc)
	$(if $(filter $(ARCH),$(shell uname -m)),NSSWARM_PACKAGES=$(target)/clone/dist cargo test --locked --workspace --test upgrade -- --test-threads=2)
	$(if $(is_native_x86),NSSWARM_PACKAGES=$(target)/clone/dist cargo test --locked --workspace --test kernel -- --test-threads=2)

fuzz:
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ)

# With the product's versions of the libraries, in the product's build folder, and without compiling libFuzzer's C++.
check-fuzz:
	cp Cargo.lock fuzz/
	cargo check --manifest-path fuzz/Cargo.toml --target-dir $(target) --no-default-features
