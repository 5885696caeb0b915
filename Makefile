# Each target sets up all it needs in .venv, given Python 3.11 or later, Rust and a C compiler.

PYTHON ?= python3
RELEASED := bb16f6e
BIN := .venv/bin
BUILD_INPUTS := Cargo.toml pyproject.toml $(shell find rust -name '*.rs' -o -name Cargo.toml)
export PYO3_PYTHON := $(abspath $(BIN)/python)

.PHONY: demo test lint laws bench dist

demo: .venv/built
	$(BIN)/kernml demo

test: .venv/built .venv/test
	cargo test --quiet -p kernml-core
	$(BIN)/pytest -q

lint: .venv/built .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict
	$(BIN)/python -m mypy.stubtest kernml._core
	cargo fmt --all --check
	cargo clippy --quiet --all-targets -- -D warnings

laws: .venv/built .venv/test
	$(BIN)/pytest -q tests/laws -k drawn --hypothesis-profile=long

# A forced OpenBLAS kernel would slow the peers.
bench: .venv/built .venv/bench .venv/released
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benches $(SECTIONS)

dist: .venv/built
	$(BIN)/maturin build --release --sdist --out dist

.venv/made:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1' 'maturin>=1.9.4,<2'
	touch $@

.venv/built: .venv/made $(BUILD_INPUTS)
	VIRTUAL_ENV=$(abspath .venv) $(BIN)/maturin develop --release
	touch $@

.venv/test: .venv/made pyproject.toml
	$(BIN)/pip install --quiet --group test
	touch $@

# LIBLINEAR's multi-core build takes liblinear-official's import name, so it has a folder of its own.
.venv/bench: .venv/made pyproject.toml
	VIRTUAL_ENV=$(abspath .venv) $(BIN)/maturin develop --release --extras bench,dask
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/liblinear-multicore liblinear-multicore
	touch $@

# Version 0.1.0, which the benchmarks time beside this one.
.venv/released: .venv/made
	rm -rf $@ $@-source
	git archive --prefix=$@-source/ $(RELEASED) | tar -x
	PATH=$(abspath $(BIN)):$$PATH $(BIN)/pip install --quiet --no-deps --no-build-isolation --target $@ $@-source
	rm -rf $@-source
