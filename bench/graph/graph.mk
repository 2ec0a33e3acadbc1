# A graph against the same calls fused by hand, and the time to compile one. See docs/graph.md.
GRAPH_THREADS ?= 1
GRAPH_SOURCES := $(wildcard bench/graph/*.c)

.PHONY: bench-graph
bench-graph: $(BUILD)/graph_bench
	@$< $(GRAPH_THREADS)

$(BUILD)/graph_bench: $(GRAPH_SOURCES) bench/graph/network.h $(HEADERS) $(BENCH_OUT)/command
	$(CC) $(WARNINGS) -I. $(CFLAGS) $(ARCH) $(LDFLAGS) $(GRAPH_SOURCES) $(LDLIBS) -o $@
