PYTHON ?= python3
BIN := .venv/bin

.PHONY: example plain elsewhere compiled test slow lint bench mutations zoo

.venv/installed: setup.cfg setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

example: .venv/installed
	mkdir -p build
	$(BIN)/python -m rewriter fixtures/classifier.pb build/classifier.onnx

# What a user gets: no extra may change which versions are installed.
build/plain/installed: setup.cfg setup.py $(shell find rewriter patterns -name '*.py')
	$(PYTHON) -m venv build/plain
	build/plain/bin/pip install --quiet . matplotlib tract
	touch $@

plain: build/plain/installed
	cd build && plain/bin/rewriter ../fixtures/classifier.pb plain.onnx

# Runtimes that only this check needs. pnnx would bring PyTorch along, and its program does without.
build/elsewhere/installed: | .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/elsewhere ncnn pnnx
	npm install --silent --prefix build/elsewhere onnxruntime-web
	touch $@

elsewhere: .venv/installed build/elsewhere/installed
	$(BIN)/python .ci/one_step.py build/elsewhere

# Each process of the tests would compile the source again where Python may not store bytecode itself.
compiled: .venv/installed
	$(BIN)/python -m compileall -q rewriter patterns

test: compiled
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not slow'

slow: compiled
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: build/plain/installed
	cd build && plain/bin/python ../benchmarks/run.py $(SECTIONS)

mutations: .venv/installed
	$(BIN)/python benchmarks/mutations.py

zoo: .venv/installed
	cd tests && ../$(BIN)/python -m zoo $(WRITERS)
	REWRITER_ZOO=all $(BIN)/pytest --quiet --numprocesses 2 tests/keras_files/test_zoo.py
