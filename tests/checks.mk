# The checks that have programs or scripts of their own. Each writes a log, for run_checks of tests.mk.
# docs/testing.md describes them, unless another page is named.

# ---- Further parts of make test ------------------------------------------------------------------
$(call logs,$(ISA_TIERS:%=size-%)): $(call logs,size-%): always
	@$(TALLY) run $@ tests/scripts/code_size.sh $(TESTS)/$*/only_sgemm.o $(CC) -std=c11 -I. $(call flags_of,$*)

# Nothing runs here, so on x86 it is the build with the most kernels, whatever the CPU.
UNUSED_TYPES := unused-static unused-sections
$(call logs,$(UNUSED_TYPES)): $(call logs,unused-%): always
	@$(TALLY) run $@ tests/scripts/unused_types.sh $* $(TESTS)/unused-$* $(CC) -std=c11 -I. \
		$(if $(NARROW_TIERS),$(call flags_of,avx512-dot),$(ARCH))

$(TESTS)/copies: tests/plans/copies.c tests/support/sweep.c $(TEST_INPUTS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -I. -Itests -O1 $(ARCH) $(filter %.c,$^) $(LDLIBS) -o $@

$(call logs,copies): $(TESTS)/copies always
	@$(TALLY) run $@ $<

# Mock kernels under GEMM's loops. The file holds the implementation, whose own kernels it hardly runs.
MOCK_OBJECTS := descriptors/test_descriptors runner/minimal support/contexts support/elements \
	support/guarded support/sweep support/system_posix
$(TESTS)/suites/%/descriptors/test_descriptors.o: OPTIMISE = -O1 -UDNN_NO_SIMD $(call flags_of,$(BEST_ISA)) -U__OPTIMIZE__

$(TESTS)/descriptors-host $(TESTS)/descriptors-asan: $(TESTS)/descriptors-%: \
		$(foreach object,$(MOCK_OBJECTS),$(TESTS)/suites/%/$(object).o)
	$(call column,1,suite.$*) $^ $(HOSTED) -o $@

$(call logs,descriptors-host descriptors-asan): $(call logs,%): $(TESTS)/% always
	@$(TALLY) run $@ $< $(is.$(BEST_ISA)) $(TEST_OPTIONS)

$(call logs,dnnbench): $(BUILD)/dnnbench always
	@$(TALLY) run $@ bench/dnnbench/check.sh $<

$(call logs,interface): always
	@$(TALLY) run $@ tests/interface/check.sh $(TESTS)/interface $(CC)

$(call logs,docs): single always
	@$(TALLY) run $@ tests/interface/docs.sh $(TESTS)/docs $(CC) -I$(BUILD)

FURTHER_CHECKS := dnnbench copies descriptors-host $(ISA_TIERS:%=size-%) $(UNUSED_TYPES) interface docs
CHECKS += $(FURTHER_CHECKS)
SANITIZER_CHECKS += descriptors-asan

.PHONY: $(FURTHER_CHECKS:%=test-%) test-descriptors-asan

## For contributors: One of make test's other checks, such as test-docs or test-interface.
$(FURTHER_CHECKS:%=test-%): test-%:
	+$(call run_checks,$*)

test-descriptors-asan:
	+$(call run_checks,descriptors-asan)

# ---- libFuzzer targets, under ASan and UBSan -----------------------------------------------------
FUZZ_CC ?= clang-19
FUZZ_SECONDS ?= 600
FUZZ := $(BUILD)/fuzz
FUZZ_CORPUS ?= $(FUZZ)/corpus

LIBRARY_FUZZERS := descriptors blobs graph
FUZZERS := $(LIBRARY_FUZZERS) batch_file onnx
FUZZ_SOURCES := $(wildcard tests/fuzz/*.c)
FUZZ_SHARED := $(filter-out tests/fuzz/fuzz_% %/replay.c,$(FUZZ_SOURCES)) \
	tests/support/typed_calls.c tests/support/sweep.c
FUZZED_BENCH := $(filter-out %/main.c %/library.c,$(BENCH_SOURCES))
FUZZ_CFLAGS := -std=c11 -I. -Itests $(BENCH_CPPFLAGS) $(ARCH) $(ASAN) -U__OPTIMIZE__ -fsanitize=fuzzer-no-link

# Tracing each comparison would halve the speed of the kernels, and only the parser gains by it.
$(FUZZ)/tests/%.o: FUZZ_CFLAGS += -fno-sanitize-coverage=trace-cmp
$(FUZZ)/$(DNNBENCH)/options/batch_file.o: FUZZ_CFLAGS += -Dfopen=open_fuzzed_file
$(FUZZ_SOURCES:%.c=$(FUZZ)/%.o): $(wildcard tests/fuzz/*.h)
$(patsubst %.c,$(FUZZ)/%.o,$(FUZZED_BENCH) tests/fuzz/fuzz_batch_file.c): $(BENCH_HEADERS) $(BENCH_GENERATED)
$(FUZZ)/%.o: %.c $(HEADERS) $(SETTINGS)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_CFLAGS) -c $< -o $@

$(LIBRARY_FUZZERS:%=$(FUZZ)/%): $(FUZZ_SHARED:%.c=$(FUZZ)/%.o)
$(FUZZ)/batch_file: $(FUZZED_BENCH:%.c=$(FUZZ)/%.o)
$(FUZZERS:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/tests/fuzz/fuzz_%.o $(FUZZ)/tests/tier/library.o
	$(FUZZ_CC) $(ASAN) -fsanitize=fuzzer $^ -o $@ $(LDLIBS) -ldl

.PHONY: fuzz $(FUZZERS:%=fuzz-%) test-fuzz
## For contributors: Runs each libFuzzer target for FUZZ_SECONDS.
fuzz: $(FUZZERS:%=fuzz-%)
## For contributors: One of them, such as fuzz-graph.
$(FUZZERS:%=fuzz-%): fuzz-%: $(FUZZ)/%
	tests/fuzz/run.sh $< $(FUZZ_CORPUS)/$* $(FUZZ_SECONDS)

# Without libFuzzer: the library's targets on seeded noise, with the objects of the asan run.
FUZZ_REPLAYS := $(LIBRARY_FUZZERS:%=noise-%)
SANITIZER_CHECKS += $(FUZZ_REPLAYS)
REPLAY_OBJECTS := $(patsubst tests/%.c,$(TESTS)/suites/asan/%.o,$(FUZZ_SHARED) tests/fuzz/replay.c)

$(TESTS)/suites/asan/fuzz/trial.o: OPTIMISE := -O2
$(LIBRARY_FUZZERS:%=$(TESTS)/asan/noise-%): $(TESTS)/asan/noise-%: $(TESTS)/suites/asan/fuzz/fuzz_%.o \
		$(REPLAY_OBJECTS) $(TESTS)/asan/library.o
	$(CC) $(ASAN) $^ -o $@ $(LDLIBS)

$(call logs,$(FUZZ_REPLAYS)): $(call logs,%): $(TESTS)/asan/% always
	@$(TALLY) run $@ $< 3000

## For contributors: Gives them seeded inputs, without libFuzzer.
test-fuzz:
	+$(call run_checks,$(FUZZ_REPLAYS))

# ---- Tensors of more than 2^31 elements, and sums of 2^26 terms ----------------------------------
# On the best ISA of the host. Too slow and too large for CI.
$(TESTS)/$(BEST_ISA)/large: $(addprefix $(TESTS)/$(BEST_ISA)/,library.o inline_constant.o) \
		$(patsubst %,$(TESTS)/suites/host/%.o,large/test_large \
		large/test_large_sums runner/minimal support/elements support/typed_calls support/sweep support/long_gemm \
		support/contexts support/guarded support/system_posix)
	$(CC) $^ -o $@ $(HOSTED)

$(TESTS)/suites/host/large/test_large.o: OPTIMISE := -O2

$(call logs,large): $(TESTS)/$(BEST_ISA)/large always
	@$(TALLY) run $@ $< $(is.$(BEST_ISA)) $(TEST_OPTIONS)

.PHONY: test-large
## For contributors: Tests very large tensors and long sums. It needs 10 GB.
test-large:
	+$(call run_checks,large)

# ---- Against PyTorch -----------------------------------------------------------------------------
ORACLE_PYTHON ?= $(TORCH_PREFIX)/bin/python
ORACLE_TOOLS := $(if $(filter $(TORCH_PREFIX)/%,$(ORACLE_PYTHON)),$(PEERS)/torch-installed)

.PHONY: test-pytorch

## For contributors: Tests attention and RNNs against PyTorch.
test-pytorch: $(BUILD)/libdnn.so $(ORACLE_TOOLS)
	$(ORACLE_PYTHON) tests/oracles/against_pytorch.py $(abspath $<)

$(BUILD)/libdnn.so: tests/tier/library.c $(HEADERS) $(SETTINGS)
	$(CC) $(WARNINGS) -I. $(CFLAGS) $(ARCH) -shared -fPIC $< $(LDLIBS) -o $@

# ---- The dnn command, as a static musl binary, against ONNX Runtime ------------------------------
ONNX_NETWORKS ?= 200
MUSL_COMMAND := $(BUILD)/musl/dnn

$(MUSL_COMMAND): always
	@$(MAKE) -s BUILD=$(@D) CC=musl-gcc LDFLAGS='-static -s' tools example-onnx

$(call logs,onnxruntime): $(MUSL_COMMAND) $(ONNX_PYTHON) always
	@$(TALLY) run $@ $(ONNX_PYTHON) -B tests/oracles/against_onnxruntime.py $< $(ONNX_NETWORKS)

$(call logs,command-size): $(MUSL_COMMAND) always
	@$(TALLY) run $@ sh -c 'size=$$(wc -c <$<) && echo "$$size bytes" && [ $$size -lt 2500000 ] && echo "1 passed, 0 failed"'

.PHONY: test-models
## For contributors: Tests the dnn command and whole ONNX models against ONNX Runtime.
test-models:
	+$(call run_checks,onnxruntime command-size)

# ---- The CBLAS library; see docs/cblas.md --------------------------------------------------------
CBLAS_TESTS := $(BUILD)/cblas
CBLAS_SCRIPTS := netlib numpy library openblas limits
CBLAS_TEST_OBJECTS := $(patsubst %,$(CBLAS_TESTS)/objects/%.o,\
	$(addprefix cblas/,product values long_sums exceptions packed errors resources) \
	$(addprefix support/,guarded sweep elements system_posix))
CBLAS_TEST_LIBS := @$(TESTS)/criterion/flags -lcriterion -Wl,--wrap=malloc $(HOSTED)

$(CBLAS_TESTS)/objects/cblas/product.o $(CBLAS_TESTS)/objects/support/%.o: OPTIMISE := -O1
$(CBLAS_TESTS)/objects/%.o: tests/%.c $(TEST_INPUTS) $(TESTS)/criterion/flags
	@mkdir -p $(@D)
	$(CC) @$(TESTS)/criterion/flags $(TEST_CFLAGS) $(OPTIMISE) -c $< -o $@

$(CBLAS_TESTS)/native: $(CBLAS_TEST_OBJECTS) $(BUILD)/libdnn_cblas.a
	$(CC) $^ $(CBLAS_TEST_LIBS) -o $@

# With no flags for an ISA, so on x86-64 it has other tiles, no masks and another int8 kernel.
$(CBLAS_TESTS)/sanitized.o: tests/cblas/implementation.c $(CBLAS_HEADERS) $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -I. $(ASAN) -U__OPTIMIZE__ -c $< -o $@

$(CBLAS_TESTS)/sanitized: $(CBLAS_TESTS)/sanitized.o $(CBLAS_TEST_OBJECTS)
	$(CC) $(ASAN) $^ $(CBLAS_TEST_LIBS) -o $@

$(CBLAS_TESTS)/broken.so: tests/cblas/broken.c ops/dnn_cblas.h $(SETTINGS)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) -shared -fPIC $< -ldl -o $@

$(call logs,cblas-native): $(CBLAS_TESTS)/native always
	@$(TALLY) run $@ tests/cblas/criterion.sh $<

# The other suites fork among threads and run on small stacks, which the sanitizer cannot do.
$(call logs,cblas-sanitized): $(CBLAS_TESTS)/sanitized always
	@$(TALLY) run $@ tests/cblas/criterion.sh $< '--filter=@(known|random|packed|errors)/*'

$(call logs,$(CBLAS_SCRIPTS:%=cblas-%)): $(call logs,cblas-%): cblas $(CBLAS_TESTS)/broken.so always
	@CC='$(CC)' HEADERS= WARNINGS='$(WARNINGS)' $(TALLY) run $@ tests/cblas/$*.sh \
		$(abspath $(CBLAS_TESTS)/$* $(BUILD))

.PHONY: test-cblas
## For contributors: Tests the CBLAS library, with Netlib's testers and numpy.
test-cblas:
	+$(call run_checks,$(addprefix cblas-,sanitized native $(CBLAS_SCRIPTS)))

# ---- Scripts with arguments ----------------------------------------------------------------------
# The check FOLDER/SCRIPT.A.B runs tests/FOLDER/SCRIPT.sh with the arguments A and B.
define script_rule
$(call logs,$(1)/%): $(SETTINGS) always
	@set -- $$(subst ., ,$$*) && script=tests/$(1)/$$$$1.sh && shift && \
		HEADERS='$(LIBRARY_HEADERS)' WARNINGS='$(WARNINGS)' EXAMPLES='$(EXAMPLES)' \
		MAKE='$(MAKE_COMMAND)' CC='$(CC)' $(TALLY) run $$@ $$$$script $(BUILD)/$(1)/$$* "$$$$@"
endef

$(eval $(call script_rule,portability))
$(eval $(call script_rule,packaging))

# ---- Each way of getting the library; see docs/installing.md -------------------------------------
# The slowest come first.
PACKAGING_CHECKS := dist single cmake copy pkg_config clone install \
	same_code.gcc.portable same_code.gcc.avx512 same_code.gcc.sve same_code.clang-19.rvv

.PHONY: test-packaging
## For contributors: Builds a program from each way of installing.
test-packaging:
	+$(call run_checks,$(PACKAGING_CHECKS:%=packaging/%))

# ---- Compilers, languages, systems and examples; see docs/platforms.md ---------------------------
PORTABILITY_COMPILERS ?= gcc clang-14 clang-19
PORTABILITY_TARGETS ?= avx512 avx2 sse2 portable neon sve armv7 rvv

# Optimising the whole library is what takes time, so clang meets each level once, on a cheap
# target. The examples and the test tiers take gcc through the rest. The slowest come first.
PORTABILITY_CHECKS := example.dispatch example.conv example.linear example.cortex-m4 \
	example.tile-gemm example.tile-nearest tile.gcc tile.clang-14 tile.gcc.cxx \
	build.clang-19.armv7.O3 bare.Os build.clang-14.sse2.Os \
	build.gcc.avx512.O0.cxx build.clang-14.sve.O0.cxx build.clang-19.rvv.O0.cxx \
	cpu_check.gcc.sse2 cpu_check.clang-19.sse2 cpu_check.gcc.neon cpu_check.clang-14.neon \
	cpu_check.clang-19.neon cpu_check.gcc.rvv cpu_check.clang-19.rvv \
	windows dialects.gcc dialects.clang-14 build.gcc.bdver1.O0 build.clang-14.bdver2.O0 \
	build.gcc.rvv-0-11.O0 \
	main_exits.gcc.host main_exits.gcc.musl main_exits.gcc.host.tsan openmp.gcc openmp.clang-14 \
	optimiser.clang-14.avx2 optimiser.clang-19.avx2 optimiser.clang-19.sse2 optimiser.clang-19.neon \
	optimiser.clang-19.avx2.fast \
	x86_caches $(patsubst %,macros.gcc.%,portable sse2 avx512 sve armv7) macros.clang-19.rvv \
	link.gcc link.clang-19 alone.gcc alone.clang-14 flash \
	system.clang-19.host.other system.clang-19.host.apple system.clang-19.neon.apple \
	system.clang-19.sve.freebsd system.clang-19.rvv.freebsd

portability_builds = $(foreach target,$(2),$(foreach level,$(3),$(1:%=build.%.$(target).$(level))))
PORTABILITY_MATRIX := \
	$(call portability_builds,$(PORTABILITY_COMPILERS),$(PORTABILITY_TARGETS),O3 Os O0 O0.cxx) \
	$(call portability_builds,$(PORTABILITY_COMPILERS),host,O2.cxx) \
	$(call portability_builds,gcc,musl m4,O3 Os O0) bare.O0 bare.O3 \
	$(foreach check,link alone,$(PORTABILITY_COMPILERS:%=$(check).%)) \
	$(foreach system,apple freebsd other,\
		$(patsubst %,system.clang-19.%.$(system),host neon sve armv7 rvv))

.PHONY: test-portability test-portability-matrix
## For contributors: Tries a sample of compilers, languages and systems.
test-portability:
	+$(call run_checks,$(PORTABILITY_CHECKS:%=portability/%))

## For contributors: Builds for every ISA with every compiler.
test-portability-matrix:
	+$(call run_checks,$(PORTABILITY_MATRIX:%=portability/%))

# ---- The speed of a static musl build against a glibc one ----------------------------------------
LIBC_RATIO := $(BUILD)/libc_ratio

.PHONY: libc-ratio
## For contributors: Times a static musl build against a glibc one.
libc-ratio: $(LIBC_RATIO)/glibc $(LIBC_RATIO)/musl
	@tests/portability/libc_ratio.sh $(LIBC_RATIO)

$(LIBC_RATIO)/glibc: LIBC_CC := gcc
$(LIBC_RATIO)/musl: LIBC_CC := musl-gcc -static
$(LIBC_RATIO)/glibc $(LIBC_RATIO)/musl: tests/portability/time_gemm.c $(HEADERS) $(SETTINGS)
	@mkdir -p $(@D)
	$(LIBC_CC) $(WARNINGS) -I. $(CFLAGS) $(ARCH) $< $(LDLIBS) -o $@
