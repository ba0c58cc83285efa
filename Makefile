# Needs Python 3.11 or later, Rust and a C compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
LOWEST_VENV ?= $(VENV)-lowest
PEERS_VENV ?= .venv-peers
BENCH ?=
# Two at a time, each with whole files. Some tests start several trainers, so more would need much memory.
PYTEST_FLAGS ?= -q -n 2 --dist loadfile

# The tests that lean on other libraries.
LOWEST_TESTS := array_formats audio convert corpus device encoded formats image_damage info joins layouts loader meanings parallel pixels record_formats stamps text_tables in_memory columns linked_chunks remote_access

BIN := $(abspath $(VENV))/bin
RUN := VIRTUAL_ENV=$(abspath $(VENV)) PATH="$(BIN):$$PATH"

.PHONY: build demo minio test test-newest test-lowest lint bench bench-peers bench-gpu fuzz

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q --group build
	$(RUN) maturin develop --release --locked --extras torch
	touch $@

$(VENV)/.all: $(VENV)/.base
	$(BIN)/python -m pip install -q --group test
	$(RUN) maturin develop --release --locked --extras arrow,audio,aws,dask,filters,matlab,netcdf,protobuf,safetensors,show,tables,tiff,zarr
	touch $@

build: $(VENV)/.base
	$(RUN) maturin develop --release --locked

demo: build
	$(BIN)/python examples/demo.py

test: test-newest test-lowest

# The tests look for it here, and on the PATH.
minio:
	@test -x $(VENV)-minio/bin/minio || command -v minio >/dev/null \
		|| micromamba create -y -q -p $(abspath $(VENV))-minio -c conda-forge minio-server \
		|| { echo "MinIO could not be installed, since that takes micromamba. The tests of object stores will be skipped."; \
			test -z "$$SHARDFEED_NEEDS_MINIO"; }

test-newest: $(VENV)/.all build minio
	cargo test --locked -p shardfeed-core
	$(RUN) pytest $(PYTEST_FLAGS)

$(LOWEST_VENV)/.all: pyproject.toml tests/lowest_versions.py
	test -x $(LOWEST_VENV)/bin/python || $(PYTHON) -m venv $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install -q "pip>=25.1"
	$(LOWEST_VENV)/bin/python -m pip install -q --no-cache-dir --group test-lowest $$($(PYTHON) tests/lowest_versions.py)
	touch $@

# The extension is abi3, so the one that `build` put into python/ serves here too.
test-lowest: $(LOWEST_VENV)/.all build
	PYTHONPATH=$(abspath python) $(LOWEST_VENV)/bin/python -m pytest $(PYTEST_FLAGS) $(LOWEST_TESTS:%=tests/test_%.py)

lint: $(VENV)/.all build
	cargo fmt --check
	$(RUN) cargo clippy --locked --all-targets -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml shardfeed._native

# Writes about 90 GB to bench-data/. BENCH="--data FOLDER" puts it elsewhere.
bench: $(VENV)/.all build
	$(BIN)/python -m pip install -q grain
	for name in cached latency functions text converting compression tables growth mixing disk sweep defaults; do $(BIN)/python benchmarks/$$name.py $(BENCH) || exit; done

bench-gpu: build
	$(BIN)/python benchmarks/gpu

# FFCV needs OpenCV and libjpeg-turbo: on Debian, libopencv-dev, libturbojpeg0-dev and pkg-config. SPDL needs
# FFmpeg's libraries, which libavdevice59 brings.
$(PEERS_VENV)/.all: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/python -m pip install -q -r benchmarks/peers.txt
	touch $@

bench-peers: $(PEERS_VENV)/.all minio
	$(PEERS_VENV)/bin/python -m pip install -q .
	$(PEERS_VENV)/bin/python benchmarks/peers.py $(BENCH)
	$(PEERS_VENV)/bin/python benchmarks/photos.py $(BENCH)
	PATH="$(abspath $(VENV))-minio/bin:$$PATH" $(PEERS_VENV)/bin/python benchmarks/cloud.py $(BENCH)

# Needs `cargo install --locked cargo-fuzz`.
fuzz: $(VENV)/.all build
	cargo fuzz run --fuzz-dir rust/core/fuzz --sanitizer none dataset -- -max_total_time=600 -max_len=65
	cargo fuzz run --fuzz-dir rust/core/fuzz --sanitizer none image -- -max_total_time=600 -max_len=85 -malloc_limit_mb=64
	cargo fuzz run --fuzz-dir rust/core/fuzz --sanitizer none blocks -- -max_total_time=600 -max_len=65
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python tests/fuzz_sources.py -max_total_time=600 -max_len=26 -len_control=0 -timeout=5
