# The demo and the tests build in one profile, so that llama.cpp is compiled once.
SHELL := /bin/sh
MODEL ?= smollm2-1.7b

.PHONY: check-arm check-cuda check-vulkan demo install test test-all tools wheel

demo: tools
	cargo run --release --locked -- run --model $(MODEL)

install:
	@FEATURES="$(FEATURES)" scripts/build install --path .

wheel:
	@FEATURES="$(FEATURES)" scripts/wheel

test: tools
	cargo fmt --check
	cargo clippy --release --locked --all-targets -- -D warnings
	cargo test --release --locked -- $(TEST_FLAGS)

# Adds the checks of the Python scripts, the tests that need other programs, and mistral.rs.
test-all:
	scripts/install-tools all
	target/python/bin/ruff check
	target/python/bin/ruff format --check
	target/python/bin/mypy
	PATH="$$PATH:$(CURDIR)/target/tools/llama-server/bin:$(CURDIR)/target/tools/ollama/bin" $(MAKE) test TEST_FLAGS=--include-ignored
	cargo clippy --release --locked --no-default-features -- -D warnings
	cargo clippy --profile quick --locked --features mistralrs --all-targets -- -D warnings
	cargo test --profile quick --locked --features mistralrs --test e2e mistralrs

# Each builds for hardware that this machine need not have. They are too slow for `test-all`.
check-arm check-cuda check-vulkan:
	scripts/$@

tools:
	@scripts/install-tools
