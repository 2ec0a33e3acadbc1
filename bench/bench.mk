# dnnbench, and the adapters that let it race other libraries. See docs/dnnbench.md.

# Apart from BUILD, so that builds for several ISAs share one installation.
PEERS ?= build/peers

BENCH_OUT := $(BUILD)/bench
BENCH_OBJECTS := $(patsubst bench/%.c,$(BENCH_OUT)/%.o,$(wildcard bench/*.c))
BENCH_CPPFLAGS := -D_DEFAULT_SOURCE -I$(BENCH_OUT) -DPEERS_FOLDER='"$(abspath $(PEERS))"' \
    -DNATIVE_BUILD=$(if $(filter %=native,$(ARCH)),1,0)
BENCH_GENERATED := $(BENCH_OUT)/tiny_shapes.inc

.PHONY: bench run peers peer-pytorch twin lint-peers bench-force

bench: $(BUILD)/dnnbench

run: $(BUILD)/dnnbench
	@$< --mode=CP --max-ms-per-prb=400 --perf-template=table --matmul --batch=bench/shapes/tour
	@$< --mode=CP --max-ms-per-prb=400 --perf-template=table --conv --batch=bench/shapes/conv_tour

$(BUILD)/dnnbench: $(BENCH_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LDLIBS) -ldl

$(BENCH_OUT)/%.o: BENCH_FLAGS = $(ARCH)
$(BENCH_OUT)/main.o: BENCH_FLAGS =
$(BENCH_OUT)/machine.o $(BENCH_OUT)/peak.o: BENCH_FLAGS = $(ARCH) -O2 -ffp-contract=fast -fno-sanitize=all
$(BENCH_OUT)/gemm_inline.o: $(BENCH_GENERATED)
$(filter-out %/library.o,$(BENCH_OBJECTS)): $(wildcard bench/*.h)
$(BENCH_OUT)/%.o: bench/%.c $(HEADERS) $(BENCH_OUT)/command
	$(CC) $(WARNINGS) $(BENCH_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) $(BENCH_FLAGS) -c $< -o $@

# Rewritten only when the way of building changes, which then rebuilds everything.
$(BENCH_OUT)/command: export COMMAND := $(CC) $(ARCH) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(abspath $(PEERS))
$(BENCH_OUT)/command: bench-force
	@mkdir -p $(@D)
	@echo "$$COMMAND" | cmp -s - $@ || echo "$$COMMAND" > $@

$(BENCH_GENERATED): bench/shapes/tiny
	@mkdir -p $(@D)
	sed -nE 's/^([0-9]+)x([0-9]+):[0-9]+x([0-9]+).*/SHAPE(\1, \2, \3)/p' $< > $@

PEER_PREFIX := $(abspath $(PEERS))/env
PEER_FLAGS := $(WARNINGS) -D_DEFAULT_SOURCE -isystem $(PEER_PREFIX)/include
PEER_LIBS_onednn := -ldnnl -lomp
PEER_LIBS_onednn_graph := $(PEER_LIBS_onednn)
PEER_LIBS_openblas := -lopenblas
PEER_LIBS_mkl := -lmkl_rt
PEER_LIBS_libxsmm := -lxsmm -lopenblas

peers: $(patsubst %,$(PEERS)/%.so,onednn onednn_graph openblas mkl libxsmm)

$(PEERS)/installed: bench/peers/install.sh
	@mkdir -p $(@D)
	$< $(PEER_PREFIX) 'onednn=3.13.*=*omp*' 'openblas=*=*pthreads*' mkl mkl-include libxsmm=1.17
	touch $@

$(PEERS)/%.so: bench/peers/%.c bench/problem.h $(wildcard bench/peers/*.h) $(PEERS)/installed
	$(CC) $(PEER_FLAGS) -O2 -shared -fPIC $< -o $@ -L$(PEER_PREFIX)/lib \
	    -Wl,-rpath,$(PEER_PREFIX)/lib $(PEER_LIBS_$*)

# This library as a peer, for --vs=twin: to race one compiler, or one commit, against another.
twin: $(BUILD)/twin.so

$(BUILD)/twin.so: bench/peers/twin.c $(wildcard bench/*.[ch]) $(HEADERS) $(BENCH_GENERATED) $(BENCH_OUT)/command
	$(CC) $(WARNINGS) $(BENCH_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) $(ARCH) $(LDFLAGS) -shared -fPIC \
	    -fvisibility=hidden $(filter-out bench/main.c,$(filter %.c,$^)) -o $@ $(LDLIBS) -ldl

# PyTorch is large, so it has a folder and a target of its own.
TORCH_PREFIX := $(abspath $(PEERS))/torch

peer-pytorch: $(PEERS)/pytorch.so

$(PEERS)/torch-installed: bench/peers/install.sh
	@mkdir -p $(@D)
	$< $(TORCH_PREFIX) pytorch-cpu
	touch $@

$(PEERS)/pytorch.so: bench/peers/pytorch.c bench/peers/pytorch_call.cc bench/peers/pytorch_call.h \
    bench/problem.h $(PEERS)/torch-installed
	$(CC) $(WARNINGS) -O2 -fPIC -c $< -o $@.o
	$(CXX) -std=c++20 -O2 -shared -fPIC -isystem $(TORCH_PREFIX)/include $(word 2,$^) $@.o -o $@ \
	    -L$(TORCH_PREFIX)/lib -Wl,-rpath,$(TORCH_PREFIX)/lib -ltorch_cpu -lc10

lint-peers: $(PEERS)/installed
	clang-format --dry-run --Werror bench/peers/*.[ch] bench/peers/*.cc
	$(CC) $(PEER_FLAGS) -Werror -fsyntax-only bench/peers/*.c
	clang-tidy --quiet bench/peers/*.c -- $(PEER_FLAGS)
