# The library is its headers and needs no build. These targets run its tests and benchmarks.
BUILD ?= build
ARCH ?= -march=native
CFLAGS ?= -O2
WARNINGS := -std=c11 -Wall -Wextra -Wpedantic -Wconversion
LDLIBS := -pthread -lm
HEADERS := $(wildcard dnn*.h ops/*.h)

.DEFAULT_GOAL := bench

-include bench/bench.mk
-include bench/graph/graph.mk
-include bench/kernel_model/model.mk
-include tests/tests.mk
-include examples/examples.mk
-include tests/portability.mk
-include tests/oracles.mk

.PHONY: clean
clean:
	rm -rf $(BUILD)
