PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test lint bench mutations zoo

.venv/installed: setup.cfg setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

example: .venv/installed
	mkdir -p build
	$(BIN)/python -m rewriter fixtures/classifier.pb build/classifier.onnx

test: .venv/installed
	$(BIN)/pytest --quiet --numprocesses 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed
	$(BIN)/python benchmarks/run.py

mutations: .venv/installed
	$(BIN)/python benchmarks/mutations.py

zoo: .venv/installed
	cd tests && ../$(BIN)/python -m zoo $(WRITERS)
	REWRITER_ZOO=all $(BIN)/pytest --quiet --numprocesses 2 tests/keras_files/test_zoo.py
