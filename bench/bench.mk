# The benchmarks. docs/dnnbench.md describes the first three parts, and the scoreboard.

# ---- dnnbench ------------------------------------------------------------------------------------
# The folder of the headers that dnnbench measures.
BENCH_LIBRARY := .

DNNBENCH := bench/dnnbench
BENCH_FILES := $(filter-out $(DNNBENCH)/peers/% $(DNNBENCH)/testdata/%,\
    $(sort $(shell find $(DNNBENCH) -name '*.[ch]')))
BENCH_SOURCES := $(filter %.c,$(BENCH_FILES))
BENCH_HEADERS := $(filter %.h,$(BENCH_FILES))
BENCH_OUT := $(BUILD)/bench
BENCH_OBJECTS := $(BENCH_SOURCES:$(DNNBENCH)/%.c=$(BENCH_OUT)/%.o)
BENCH_CPPFLAGS := -D_DEFAULT_SOURCE -I$(BENCH_LIBRARY) -I$(BENCH_OUT) \
    -DPEERS_FOLDER='"$(abspath $(PEERS))"' -DNATIVE_BUILD=$(if $(filter %=native,$(ARCH)),1,0)
BENCH_GENERATED := $(BENCH_OUT)/tiny_shapes.inc

.PHONY: bench run peers peer-pytorch twin lint-peers

## For users: Builds dnnbench, the checker and benchmark. It is the default.
bench: $(BUILD)/dnnbench

## For users: Checks and times a few GEMMs and convolutions.
run: $(BUILD)/dnnbench
	@$< --mode=CP --max-ms-per-prb=400 --perf-template=table --matmul --batch=bench/shapes/tour
	@$< --mode=CP --max-ms-per-prb=400 --perf-template=table --conv --batch=bench/shapes/conv_tour

$(BUILD)/dnnbench: $(BENCH_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LDLIBS) -ldl

$(BENCH_OUT)/%.o: BENCH_FLAGS = $(ARCH)
$(BENCH_OUT)/main.o: BENCH_FLAGS =
$(BENCH_OUT)/machine/machine.o $(BENCH_OUT)/machine/peak.o: BENCH_FLAGS = \
    $(ARCH) -O2 -ffp-contract=fast -fno-sanitize=all
$(BENCH_OUT)/drivers/gemm/gemm_inline.o: $(BENCH_GENERATED)
$(filter-out %/library.o,$(BENCH_OBJECTS)): $(BENCH_HEADERS)

# dnnbench and the twin are linked from the same objects, so both sides of a race run the same code.
# Functions are aligned, or the place where the linker puts one would move its speed by some 5%.
$(BENCH_OUT)/%.o: $(DNNBENCH)/%.c $(wildcard $(BENCH_LIBRARY)/dnn*.h $(BENCH_LIBRARY)/ops/*.h) \
    bench/bench.mk $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) $(BENCH_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) $(BENCH_FLAGS) \
	    -fPIC -fvisibility=hidden -falign-functions=64 -c $< -o $@

$(BENCH_GENERATED): bench/shapes/tiny
	@mkdir -p $(@D)
	sed -nE 's/^([0-9]+)x([0-9]+):[0-9]+x([0-9]+).*/SHAPE(\1, \2, \3)/p' $< > $@

# ---- The adapters that let dnnbench race other libraries -----------------------------------------
PEER_PREFIX := $(abspath $(PEERS))/env
PEER_FLAGS := $(WARNINGS) -D_DEFAULT_SOURCE -I. -isystem $(PEER_PREFIX)/include
PEER_LIBS_onednn := -ldnnl -lomp
PEER_LIBS_onednn_graph := $(PEER_LIBS_onednn)
PEER_LIBS_openblas := -lopenblas
PEER_LIBS_mkl := -lmkl_rt
PEER_LIBS_libxsmm := -lxsmm -lopenblas

## For users: Installs oneDNN, OpenBLAS, MKL and LIBXSMM, for dnnbench's --vs.
peers: $(patsubst %,$(PEERS)/%.so,onednn onednn_graph openblas mkl libxsmm)

$(PEERS)/installed: $(DNNBENCH)/peers/install.sh
	@mkdir -p $(@D)
	$< $(PEER_PREFIX) 'onednn=3.13.*=*omp*' 'openblas=*=*pthreads*' mkl mkl-include libxsmm=1.17
	touch $@

$(PEERS)/%.so: $(DNNBENCH)/peers/%.c $(DNNBENCH)/problem.h $(wildcard $(DNNBENCH)/peers/*.h) $(PEERS)/installed
	$(CC) $(PEER_FLAGS) -O2 -shared -fPIC $< -o $@ -L$(PEER_PREFIX)/lib \
	    -Wl,-rpath,$(PEER_PREFIX)/lib $(PEER_LIBS_$*)

# The twin races one compiler, or one commit, against another.
## For users: Builds this library as a peer, for --vs=twin.
twin: $(BUILD)/twin.so

$(BENCH_OUT)/peers/twin.o: $(BENCH_HEADERS)
$(BUILD)/twin.so: $(BENCH_OUT)/peers/twin.o $(filter-out %/main.o,$(BENCH_OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -shared $^ -o $@ $(LDLIBS) -ldl

# PyTorch is large, so it has a folder and a target of its own.
TORCH_PREFIX := $(abspath $(PEERS))/torch

## For users: Installs PyTorch as a peer.
peer-pytorch: $(PEERS)/pytorch.so

$(PEERS)/torch-installed: $(DNNBENCH)/peers/install.sh
	@mkdir -p $(@D)
	$< $(TORCH_PREFIX) pytorch-cpu
	touch $@

$(PEERS)/pytorch.so: $(DNNBENCH)/peers/pytorch.c $(DNNBENCH)/peers/pytorch_call.cc $(DNNBENCH)/peers/pytorch_call.h \
    $(DNNBENCH)/problem.h $(PEERS)/torch-installed
	$(CC) $(WARNINGS) -O2 -fPIC -c $< -o $@.o
	$(CXX) -std=c++20 -O2 -shared -fPIC -isystem $(TORCH_PREFIX)/include $(word 2,$^) $@.o -o $@ \
	    -L$(TORCH_PREFIX)/lib -Wl,-rpath,$(TORCH_PREFIX)/lib -ltorch_cpu -lc10

# ---- Whole ONNX models; see docs/models.md -------------------------------------------------------
ONNX_PYTHON := $(PEERS)/onnx/bin/python3
EXPORTER_PREFIX := $(abspath $(PEERS))/torchvision
MODEL_THREADS ?= 1 2
MODELS ?= *

$(ONNX_PYTHON):
	python3 -m venv $(PEERS)/onnx
	$@ -m pip install --quiet --disable-pip-version-check onnx==1.24.0 onnxruntime==1.32.0 \
		huggingface_hub==2.9.0 || { rm $@; exit 1; }

# Without its dependencies, of which the only one that is lacking sends telemetry.
$(PEERS)/onnx/has-openvino: $(ONNX_PYTHON)
	$< -m pip install --quiet --disable-pip-version-check --no-deps openvino==2026.5.1
	touch $@

$(PEERS)/models/exported: bench/models/export.py
	@mkdir -p $(@D)
	$(DNNBENCH)/peers/install.sh $(EXPORTER_PREFIX) pytorch-cpu torchvision onnx
	$(EXPORTER_PREFIX)/bin/python -B $< $(@D)
	rm -f $(@D)/*.int8
	touch $@

.PHONY: bench-models
## For users: Races whole ONNX models against ONNX Runtime and OpenVINO.
bench-models: $(BUILD)/dnn $(PEERS)/onnx/has-openvino $(PEERS)/models/exported
	for threads in $(MODEL_THREADS); do \
		$(ONNX_PYTHON) -B bench/models/race.py $< $(PEERS)/models $$threads '$(MODELS)' || exit; \
	done

## For contributors: Lints the peers' adapters.
lint-peers: $(PEERS)/installed
	clang-format --dry-run --Werror $(DNNBENCH)/peers/*.[ch] $(DNNBENCH)/peers/*.cc
	$(CC) $(PEER_FLAGS) -Werror -fsyntax-only $(DNNBENCH)/peers/*.c
	clang-tidy --quiet $(DNNBENCH)/peers/*.c -- $(PEER_FLAGS)

# ---- The wide measure, in bench/wide -------------------------------------------------------------
# Only from the command line: environments use names such as TYPE and NETWORK for other things.
given = $(if $(filter command,$(origin $(1))),$($(1)))
WIDE_VARIABLES := THREADS:threads SEED:seed SAMPLE:sample MS:ms SAVE:save KIND:kind TYPE:type \
    LAYOUT:layout DIRECTION:direction NETWORK:network FAMILY:family
wide_option = $(if $(call given,$(word 1,$(1))),'--$(word 2,$(1))=$($(word 1,$(1)))')

# dnnbench and its twin on the headers of a commit. Each commit has a folder, which is kept.
commit_hash = $(or $(shell git rev-parse --quiet --verify --short=12 '$(1)^{commit}'),\
    $(error $(1) is not a commit of this repository))
commit_build = $(BUILD)/commits/$(call commit_hash,$(1))

$(BUILD)/commits/%/headers:
	@rm -rf $@.part
	@mkdir -p $@.part
	git archive $* 'dnn*.h' ops | tar -xm -C $@.part
	@mv $@.part $@

.PRECIOUS: $(BUILD)/commits/%/headers
$(BUILD)/commits/%/built: $(BUILD)/commits/%/headers always
	@$(MAKE) -s bench twin BUILD=$(@D) BENCH_LIBRARY=$< COMMIT= AGAINST=

WIDE_OURS := $(if $(call given,COMMIT),$(call commit_build,$(COMMIT)))
WIDE_PEER := $(filter onednn f32,$(or $(call given,AGAINST),onednn))
WIDE_THEIRS := $(if $(WIDE_PEER),,$(call commit_build,$(AGAINST)))
WIDE_BUILDS := $(if $(WIDE_OURS),$(WIDE_OURS)/built,$(BUILD)/dnnbench) $(WIDE_THEIRS:%=%/built)
WIDE_OPTIONS = --dnnbench=$(or $(WIDE_OURS),$(BUILD))/dnnbench --out=$(BUILD)/wide \
    '--build=$(CC) $(CFLAGS) $(ARCH)' $(if $(WIDE_OURS),--commit=$(notdir $(WIDE_OURS))) \
    $(foreach pair,$(WIDE_VARIABLES),$(call wide_option,$(subst :, ,$(pair))))

.PHONY: bench-wide bench-wide-hashes
## For contributors: Races the layers of many networks against oneDNN or a commit.
bench-wide: $(WIDE_BUILDS) $(if $(filter onednn,$(WIDE_PEER)),$(PEERS)/onednn.so $(PEERS)/onednn_graph.so)
	@python3 -B -m bench.wide race --against=$(or $(WIDE_THEIRS),$(WIDE_PEER)) $(WIDE_OPTIONS)

## For contributors: Compares the bits of their results with a commit's.
bench-wide-hashes: $(WIDE_BUILDS)
	$(if $(filter onednn f32,$(call given,AGAINST)),$(error hashes are compared only with a commit))
	@python3 -B -m bench.wide hashes $(WIDE_THEIRS:%=--against=%) $(WIDE_OPTIONS)

# ---- The scoreboard of docs/performance.md -------------------------------------------------------
SCOREBOARD_RUNS ?= .

.PHONY: scoreboard scoreboard-quick

## For users: Races every operator against the other libraries, on this machine.
scoreboard: SCOREBOARD_MS ?= 20
## For users: A short form of that.
scoreboard-quick: SCOREBOARD_MS ?= 10

scoreboard scoreboard-quick: peers $(if $(wildcard $(PEERS)/pytorch.so),peer-pytorch)
	@BUILD='$(BUILD)' PEERS='$(PEERS)' CC='$(CC)' CLANG='$(CLANG)' CFLAGS='$(CFLAGS)' \
	    SCOREBOARD_MS='$(SCOREBOARD_MS)' bench/scoreboard/run.sh \
	    $(if $(filter %-quick,$@),quick,full) '$(value SCOREBOARD_RUNS)'

# ---- CBLAS ---------------------------------------------------------------------------------------
# On one thread and on two. See docs/cblas.md.
.PHONY: bench-cblas
## For users: Races the CBLAS library against OpenBLAS, MKL and oneDNN.
bench-cblas: $(BUILD)/cblas/race $(BUILD)/libdnn_cblas.so $(PEERS)/installed
	@for threads in 1 2; do $< $(abspath $(BUILD))/libdnn_cblas.so $(PEER_PREFIX)/lib $$threads || exit; done

$(BUILD)/cblas/race: bench/cblas/race.c $(DNNBENCH)/machine/awake.c $(DNNBENCH)/support/util.c \
    ops/dnn_cblas.h $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -I. $(BENCH_CPPFLAGS) $(CFLAGS) $(LDFLAGS) $(filter %.c,$^) $(LDLIBS) -ldl -o $@

# ---- Graphs --------------------------------------------------------------------------------------
# It also times the compiling of a graph. See docs/graph.md.
GRAPH_THREADS ?= 1
GRAPH_SOURCES := $(wildcard bench/graph/*.c)

.PHONY: bench-graph
## For users: Races a graph against the same calls fused by hand.
bench-graph: $(BUILD)/graph_bench
	@$< $(GRAPH_THREADS)

$(BUILD)/graph_bench: $(GRAPH_SOURCES) bench/graph/network.h $(HEADERS) $(SETTINGS)
	$(CC) $(WARNINGS) -I. $(CFLAGS) $(ARCH) $(LDFLAGS) $(GRAPH_SOURCES) $(LDLIBS) -o $@

# ---- Tiles ---------------------------------------------------------------------------------------
# See docs/tile.md.
.PHONY: bench-tile
## For users: Races GEMMs written on tiles against the library's.
bench-tile: $(BUILD)/tile_bench
	@$<

$(BUILD)/tile_bench: bench/tile/main.c $(DNNBENCH)/support/util.c examples/tile/gemm.h \
    $(HEADERS) $(SETTINGS)
	$(CC) $(WARNINGS) -I. $(BENCH_CPPFLAGS) $(CFLAGS) $(ARCH) $(LDFLAGS) $(filter %.c,$^) $(LDLIBS) -o $@

# ---- Many threads --------------------------------------------------------------------------------
# How work would be shared among 16 and 64 threads, on paper. Rewrites the table that ends the page.
.PHONY: bench-balance
## For contributors: Rewrites the table of docs/scaling.md.
bench-balance: $(BUILD)/balance
	@bench/balance/table.sh $< >$<.md
	@cat $<.md
	@sed '/^| Work |/,$$d' docs/scaling.md | cat - $<.md >$<.page
	@cp $<.page docs/scaling.md

$(BUILD)/balance: $(wildcard bench/balance/*.[ch]) $(HEADERS) \
    $(filter-out %/main.o %/library.o,$(BENCH_OBJECTS))
	$(CC) $(WARNINGS) $(BENCH_CPPFLAGS) $(ARCH) $(CFLAGS) $(LDFLAGS) \
	    $(filter %.c %.o,$^) $(LDLIBS) -ldl -o $@

# ---- The model of the kernels --------------------------------------------------------------------
# See docs/kernel-model.md.
MODEL := bench/kernel_model
MODEL_ONLY ?= *

.PHONY: model
## For contributors: Checks each ISA's K loop for spills, and models its speed.
model: $(BUILD)/model/fresh
	@$(MODEL)/model.sh $(BUILD)/model '$(MODEL_ONLY)'

# The script compiles only what is missing, so stale assembly must go.
$(BUILD)/model/fresh: $(HEADERS) $(wildcard $(MODEL)/*)
	@rm -rf $(@D)
	@mkdir -p $(@D)
	@touch $@

# ---- Instructions on AArch64 ---------------------------------------------------------------------
# See docs/platforms.md.
ARM_CORES := cortex-a53 cortex-a76
ARM_MARCH.cortex-a53 := armv8-a
ARM_MARCH.cortex-a76 := armv8.2-a+dotprod

.PHONY: bench-arm
## For users: Counts the instructions of some layers on AArch64, against XNNPACK's.
bench-arm: $(ARM_CORES:%=$(BUILD)/arm/%.counts)
	@awk -f bench/arm/table.awk bench/arm/xnnpack.tsv $^

$(BUILD)/arm/plugin.so: bench/arm/plugin.c
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -O2 -shared -fPIC $< -o $@

$(BUILD)/arm/%.counts: bench/arm/layers.c $(BUILD)/arm/plugin.so $(wildcard dnn*.h) $(SETTINGS)
	$(AARCH64_CC) $(WARNINGS) -I. $(CFLAGS) -march=$(ARM_MARCH.$*) -static $< $(LDLIBS) -o $(@D)/$*
	qemu-aarch64 -cpu $* -plugin $(@D)/plugin.so $(@D)/$* >$@.part
	@mv $@.part $@
