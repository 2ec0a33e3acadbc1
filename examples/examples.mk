# Each example-* target builds one example and runs it. docs/platforms.md describes them.
EXAMPLES := $(BUILD)/examples
# The last one changes with CC, ARCH and CFLAGS.
EXAMPLE_INPUTS := $(HEADERS) $(wildcard examples/*/*.h) examples/examples.mk $(BENCH_OUT)/command
EXAMPLE_CC = $(CC) $(WARNINGS) -I. $(CFLAGS)

.PHONY: example-linear example-conv example-tile-gemm example-tile-nearest example-dispatch example-cortex-m4

# ---- First programs ------------------------------------------------------------------------------
example-linear example-conv: example-%: $(EXAMPLES)/%
	$<

$(EXAMPLES)/linear $(EXAMPLES)/conv: $(EXAMPLES)/%: examples/%.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) $(ARCH) $< $(LDLIBS) -o $@

# ---- Kernels of one's own, on tiles ---------------------------------------------------------------
example-tile-gemm example-tile-nearest: example-tile-%: $(EXAMPLES)/tile_%
	$<

$(EXAMPLES)/tile_gemm $(EXAMPLES)/tile_nearest: $(EXAMPLES)/tile_%: examples/tile/%.c $(EXAMPLE_INPUTS)
	@mkdir -p $(@D)
	$(EXAMPLE_CC) $(ARCH) $< $(LDLIBS) -o $@

# ---- One static binary for every x86-64 CPU ------------------------------------------------------
DISPATCH_FLAGS_sse2 :=
DISPATCH_FLAGS_avx2 := -mavx2 -mfma
DISPATCH_FLAGS_avx512 := -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma
DISPATCH_BUILDS := $(patsubst %,$(EXAMPLES)/build_%.o,sse2 avx2 avx512)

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
