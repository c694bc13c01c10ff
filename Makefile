# Each target does all of its own set-up. `make` alone lists them.

target := $(abspath $(or $(CARGO_TARGET_DIR),target))
ARCH = $(shell uname -m)
FUZZ_SECONDS = 180
is_native_x86 = $(and $(filter x86_64,$(ARCH)),$(filter x86_64,$(shell uname -m)))
modules := -p nss_warm -p pam_warm

.PHONY: help build demo test lint bench release install package test-package fuzz

help:
	@echo 'make demo               show lookups through glibc in a private namespace'
	@echo 'make test               run the tests against real servers (root); TESTS=WORD picks some'
	@echo 'make lint               rustfmt, clippy and shellcheck'
	@echo 'make bench              compare with sssd, nscd, nslcd and NIS (root); options go in BENCH='
	@echo 'make install DESTDIR=D  build for this machine and lay the files out under D'
	@echo 'make package            build a .deb and an .rpm into dist/; ARCH=aarch64 for ARM'
	@echo 'make test-package       build the packages from a clone of HEAD and test those (root)'
	@echo 'make fuzz               fuzz each parser; FUZZ_SECONDS=180 each, FUZZ=NAME picks some'

build:
	cargo build --locked --workspace --bins $(ALSO)
	cargo build --locked $(modules) --profile module

release:
	cargo build --locked --release -p nsswarm -p nsswarm-bench
	cargo build --locked $(modules) --profile module

demo:
	cargo build --locked -p nsswarm -p nsswarm-lab --bins
	cargo build --locked -p nss_warm --profile module
	$(target)/debug/nsswarm-demo

# The downloads, and the build of the last release, run beside the build. A tool that cannot be fetched is reported by
# the tests that need it. Programs and tests are built in one go, or the libraries would be built twice, with
# different features.
test:
	@test "$$(id -u)" = 0 || { echo 'The tests run real servers in private namespaces: run them as root.' >&2; exit 1; }
	{ scripts/setup && for tool in zig glibc-$(ARCH) debian nsswarm; do scripts/tool $$tool >/dev/null || :; done; } & \
	$(MAKE) build ALSO=--tests; built=$$?; wait $$! && exit $$built
	cargo test --locked --workspace --no-fail-fast -- --test-threads=4 $(TESTS)

lint:
	command -v shellcheck >/dev/null || scripts/setup
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked $(modules) --profile module -- -D warnings
	git grep -lE --untracked '^#!/(usr/)?bin/(env )?(ba)?sh' -- ':!*.md' | xargs shellcheck

bench: release
	scripts/setup
	$(target)/release/nsswarm-bench compare --out $(target)/bench $(BENCH)

install: release
	scripts/lay-out $(target)/release $(target)/module/libnss_warm.so '$(DESTDIR)/'
	test -n '$(DESTDIR)' || /usr/lib/nsswarm/lifecycle install

package:
	scripts/package $(ARCH) dist

# For another architecture, only the tests of the files themselves can run. The emulated machine is an x86_64.
test-package:
	scripts/setup
	$(MAKE) build ALSO=--tests
	rm -rf $(target)/clone
	git clone --quiet file://$(CURDIR) $(target)/clone
	CARGO_TARGET_DIR=$(target)/clone-build $(MAKE) -C $(target)/clone package ARCH=$(ARCH)
	NSSWARM_PACKAGES=$(target)/clone/dist NSSWARM_ARCH=$(ARCH) cargo test --locked --workspace --test package -- \
		--test-threads=4 $(if $(filter $(ARCH),$(shell uname -m)),,old_glibc)
	$(if $(is_native_x86),NSSWARM_PACKAGES=$(target)/clone/dist cargo test --locked --workspace --test kernel -- --test-threads=2)

fuzz:
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ)
