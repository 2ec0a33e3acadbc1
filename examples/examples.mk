# Each example-* target builds one example and runs it. docs/platforms.md describes them.
EXAMPLES := $(BUILD)/examples
EXAMPLE_INPUTS := $(HEADERS) $(wildcard examples/*/*.h) examples/examples.mk $(SETTINGS)
EXAMPLE_CC = $(CC) $(WARNINGS) -I. $(CFLAGS)

.PHONY: example-linear example-conv example-tile-gemm example-tile-nearest example-dispatch example-cortex-m4

# ---- First programs ------------------------------------------------------------------------------
## For users: Runs a linear layer.
example-linear: $(EXAMPLES)/linear
	$<

## For users: Runs convolutions.
example-conv: $(EXAMPLES)/conv
	$<

$(EXAMPLES)/linear $(EXAMPLES)/conv: $(EXAMPLES)/%: examples/%.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) $(ARCH) $< $(LDLIBS) -o $@

# ---- Kernels of one's own, on tiles ---------------------------------------------------------------
## For users: Runs a GEMM written on tiles.
example-tile-gemm: $(EXAMPLES)/tile_gemm
	$<

## For users: Finds nearest neighbours with a fused kernel on tiles.
example-tile-nearest: $(EXAMPLES)/tile_nearest
	$<

$(EXAMPLES)/tile_gemm $(EXAMPLES)/tile_nearest: $(EXAMPLES)/tile_%: examples/tile/%.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) $(ARCH) $< $(LDLIBS) -o $@

# ---- One static binary for every x86-64 CPU ------------------------------------------------------
DISPATCH_FLAGS_sse2 :=
DISPATCH_FLAGS_avx2 := -mavx2 -mfma
DISPATCH_FLAGS_avx512 := -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma
DISPATCH_BUILDS := $(patsubst %,$(EXAMPLES)/build_%.o,sse2 avx2 avx512)

## For users: Runs one static binary that picks its ISA on any x86-64 CPU.
example-dispatch: $(EXAMPLES)/dispatch
	$<

$(DISPATCH_BUILDS): $(EXAMPLES)/build_%.o: examples/dispatch/build.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) $(DISPATCH_FLAGS_$*) -DBUILD_NAME=build_$* -c $< -o $@

$(EXAMPLES)/dispatch: examples/dispatch/main.c $(DISPATCH_BUILDS)
	$(EXAMPLE_CC) -static $^ $(LDLIBS) -o $@

# ---- Bare metal, with weights packed on the host -------------------------------------------------
M4_CC := arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard
M4_QEMU := qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting -kernel
M4 := examples/cortex_m4

## For users: Runs a layer on an emulated Cortex-M4.
example-cortex-m4: $(EXAMPLES)/cortex_m4.elf
	$(M4_QEMU) $<

# Packing a small layer needs no optimiser, and the build is quicker without.
$(EXAMPLES)/packed_weights.c: $(M4)/pack_weights.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) -O0 $< $(LDLIBS) -o $(@D)/pack_weights
	$(@D)/pack_weights >$@.tmp
	mv $@.tmp $@

$(EXAMPLES)/cortex_m4.elf: $(M4)/board.ld $(M4)/board.S $(M4)/main.c $(EXAMPLES)/packed_weights.c
	$(M4_CC) $(WARNINGS) -I. -I$(M4) -Os -nostartfiles -T $^ -lm -o $@

# ---- The ladder of docs/tutorial.md --------------------------------------------------------------
TUTORIAL := examples/tutorial
TUTORIAL_OUT := $(BUILD)/tutorial
TUTORIAL_STEPS := $(sort $(wildcard $(TUTORIAL)/[1-7]_*.c))
TUTORIAL_OBJECTS := $(patsubst $(TUTORIAL)/%.c,$(TUTORIAL_OUT)/%.o,$(TUTORIAL_STEPS) \
	$(wildcard $(TUTORIAL)/runner/*.c))
# The peak is dnnbench's.
TUTORIAL_BORROWED := $(patsubst %,$(BENCH_OUT)/%.o,machine/peak machine/machine support/spare_buffers \
	support/util)
TUTORIAL_CC = $(CC) $(WARNINGS) -I. -D_DEFAULT_SOURCE $(CPPFLAGS) $(CFLAGS)

# A step shows its own idea only if the compiler adds none, so it may neither vectorise loops nor
# swap them. It may fuse a * b + c, which -std=c11 alone forbids gcc. Loops are aligned, or the speed
# of a short one is a matter of luck. On AArch64, gcc's early scheduling would spill the tile.
if_accepted = $(shell $(CC) -Werror $(1) -E -x c /dev/null >/dev/null 2>&1 && echo $(1))
TUTORIAL_STEP_FLAGS = -O2 -fno-tree-vectorize -fno-tree-slp-vectorize -ffp-contract=fast $(strip \
	$(foreach flag,-fno-loop-interchange -falign-loops=64 -fno-schedule-insns,$(call if_accepted,$(flag))))

# Only from the command line: environments use names such as SIZE and NC for other things.
tutorial_option = $(if $(filter command,$(origin $(1))),'--$(2)=$($(1))')
TUTORIAL_OPTIONS = $(strip $(foreach pair,SIZE:size MC:mc KC:kc NC:nc THREADS:threads STEP:step SWEEP:sweep \
	ROUNDS:rounds,\
	$(call tutorial_option,$(firstword $(subst :, ,$(pair))),$(lastword $(subst :, ,$(pair))))))

.PHONY: tutorial test-tutorial

## For users: Times and draws a fast GEMM in seven steps.
tutorial: $(TUTORIAL_OUT)/tutorial
	@$< $(TUTORIAL_OPTIONS) --chart=$(TUTORIAL_OUT)/$(if $(call tutorial_option,SWEEP),sweep,ladder).svg

## For contributors: Checks the tutorial's values and options.
test-tutorial: $(TUTORIAL_OUT)/tutorial
	@CC='$(TUTORIAL_CC)' ARCH='$(ARCH)' STEP_FLAGS='$(TUTORIAL_STEP_FLAGS)' WARNINGS='$(WARNINGS)' \
		HEADERS=dnn.h LDLIBS='$(LDFLAGS) $(LDLIBS)' \
		$(TUTORIAL)/test/run.sh $(TUTORIAL_OUT)/test $< $(TUTORIAL_OBJECTS) $(TUTORIAL_BORROWED)

$(TUTORIAL_OUT)/tutorial: $(TUTORIAL_OBJECTS) $(TUTORIAL_BORROWED)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -o $@ $(LDLIBS)

$(TUTORIAL_STEPS:$(TUTORIAL)/%.c=$(TUTORIAL_OUT)/%.o): TUTORIAL_FLAGS = $(TUTORIAL_STEP_FLAGS)
# The reference in f64 needs vectors to be quick, and its comparison must see NaN.
$(TUTORIAL_OUT)/runner/check.o: TUTORIAL_FLAGS = -O3 -fno-fast-math
$(filter $(TUTORIAL_OUT)/runner/%,$(TUTORIAL_OBJECTS)): $(TUTORIAL)/runner/runner.h $(BENCH_HEADERS)

$(TUTORIAL_OBJECTS): $(TUTORIAL_OUT)/%.o: $(TUTORIAL)/%.c $(TUTORIAL)/ladder.h examples/examples.mk \
		$(wildcard dnn*.h) $(SETTINGS)
	@mkdir -p $(@D)
	$(TUTORIAL_CC) $(ARCH) $(TUTORIAL_FLAGS) -c $< -o $@

# ---- ONNX models; see docs/models.md -------------------------------------------------------------
.PHONY: example-onnx
## For users: Builds build/embed, for MiniLM, and build/speak, for piper.
example-onnx: $(BUILD)/embed $(BUILD)/speak

$(BUILD)/embed $(BUILD)/speak: $(BUILD)/%: examples/onnx/%.c examples/onnx/read_file.h $(BUILD)/command/library.o
	$(CC) $(WARNINGS) -I. $(CFLAGS) $(LDFLAGS) $(filter-out %.h,$^) $(LDLIBS) -o $@
