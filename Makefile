PYTHON ?= python3
BIN := .venv/bin
# Test files spend most of their time waiting on servers, so more processes than cores pay off.
JOBS ?= 7
LOWEST := .tools/lowest
# These are the quick test files that lean most on the dependencies.
CORE_TESTS := contracts/test_sources items/test_codec items/test_fast_paths files/test_arrow_columns \
	files/test_ion files/test_json_forms files/test_parquet_reading files/test_parquet_writing \
	files/test_xlsx_cells frames/test_own_frames embulk/test_job_files loading/test_client \
	sql/test_sql sql/test_mysql_only project/test_locks project/test_terminal

.PHONY: demo check test test-lowest test-aws test-moto soak lint bench docs pins

demo: .venv/demo
	$(BIN)/dynaferry demo

# This runs the first test of each file, and those that are marked `quick`.
check: lint servers
	$(BIN)/pytest -n 4 --dist worksteal -q --quick $(ARGS)

test: .venv/dev servers
	$(BIN)/pytest -n $(JOBS) --dist worksteal -q $(ARGS)

# The emulator's own botocore would hide the lowest one, so it is installed apart, as for the demo.
test-lowest: $(LOWEST)/done servers
	XDG_CACHE_HOME=$(CURDIR)/.tools/cache $(LOWEST)/bin/pytest -n $(JOBS) --dist worksteal -q \
		$(CORE_TESTS:%=tests/%.py) $(ARGS)

test-moto: .venv/dev .tools/moto/done
	PYTHONPATH=tests $(BIN)/python -m account.on_moto $(ARGS)

test-aws: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m account -n $(JOBS) $(ARGS)

soak: .venv/dev
	PYTHONPATH=tests $(BIN)/python -m simulation --seed random --count 10000 --processes 0 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev .tools/peers/done servers
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

docs: .venv/dev servers
	$(BIN)/python scripts/write_reference.py
	$(BIN)/python scripts/write_picture.py
	DYNAFERRY_WRITE_OUTPUTS=1 $(BIN)/pytest -q tests/project/test_docs.py

pins: .venv/dev
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 \
		--all-extras --group dev pyproject.toml -o constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[demo]'
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv -c constraints.txt \
		-e '.[all,demo,ray]' --group dev
	@# ministack pins a botocore from before bulk put, so the newer service model is fetched on its own.
	$(BIN)/uv pip install --quiet --python .venv --no-deps --target .tools/botocore botocore==1.45.11
	touch $@ .venv/demo

$(LOWEST)/done: pyproject.toml | .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--extra all pyproject.toml -o $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(LOWEST) -r $(LOWEST)/pins.txt -e . --group dev
	touch $@

.tools/moto/done: | .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/moto
	$(BIN)/uv pip install --quiet --python .tools/moto 'moto[server]==5.2.7'
	touch $@

.tools/peers/done: bench/peers.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/python -m pip install --quiet -r bench/peers.txt
	touch $@

.PHONY: servers
servers:
	@sh scripts/install_servers.sh
