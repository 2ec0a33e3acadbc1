# Tests, sanitizers and lint; docs/testing.md describes them.
#
# The library's declarations do not change with ISA flags, so the tests compile once into a
# "suite" of objects, and each "tier" adds its own build of the files in tests/tier.
TESTS := $(BUILD)/tests
CLANG ?= clang
CLANG_FORMAT ?= clang-format-14
CLANG_TIDY ?= clang-tidy-14
TEST_JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

TEST_CFLAGS := -std=c11 -Wall -Wextra -Wpedantic -I. -Itests
# The last one changes with CC, ARCH and CFLAGS.
TEST_INPUTS := $(HEADERS) $(wildcard tests/*/*.h tests/runner/*/*.h) tests/tests.mk $(BENCH_OUT)/command
TEST_SOURCES := $(wildcard tests/*.c) $(filter-out %/system_posix.c %/system_bare.c,\
	$(wildcard tests/support/*.c))
TIER_OBJECTS := library.o inline_constant.o inline_variable.o
TALLY := tests/scripts/tally.sh

# ---- Suites: the sources and flags of the tests themselves ---------------------------------------
SUITES := criterion minimal bare asan tsan
POSIX := tests/support/system_posix.c
WRAP := -Wl,--wrap=pthread_create,--wrap=pthread_join
ASAN := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN := -O1 -g1 -fsanitize=thread
BARE := -DDNN_NO_THREADS -DDNN_NO_MALLOC

criterion.sources := $(POSIX) tests/runner/criterion_summary.c
criterion.cflags := -O2 @$(TESTS)/criterion/flags
criterion.ldflags := $(WRAP) -lcriterion
minimal.sources := $(POSIX) tests/runner/minimal.c
minimal.cflags := -O2 -Itests/runner
minimal.ldflags := $(WRAP)
bare.sources := tests/support/system_bare.c tests/runner/minimal.c
bare.cflags := -O1 -Itests/runner $(BARE)
asan.sources := $(minimal.sources)
asan.cflags := $(ASAN) -Itests/runner
asan.ldflags := $(WRAP)
tsan.sources := $(minimal.sources)
tsan.cflags := $(TSAN) -Itests/runner
tsan.ldflags := $(WRAP)

# ---- Tiers: a build of the library, the suite it links with, and the runner's options ------------
compiler_macros = $(shell $(CC) $(1) -dM -E -x c /dev/null 2>/dev/null)
host_has = $(filter $(1),$(call compiler_macros,-march=native))
unless_host_has = $(if $(call host_has,$(1)),,--cpu-lacks-isa)

avx512.flags := -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma
avx512.expect := --isa=avx512 --vector-bytes=64
avx512.options = $(avx512.expect) $(call unless_host_has,__AVX512VL__)
avx512-emulated.options = $(avx512.expect) --emulated
avx2.flags := -mavx2 -mfma
avx2.options = --isa=avx2 --vector-bytes=32 $(call unless_host_has,__AVX2__)
sse2.options := --isa=sse2 --vector-bytes=16
portable.flags := -DDNN_NO_SIMD
portable.options := --isa=portable --vector-bytes=4

ifneq ($(filter __x86_64__,$(call compiler_macros)),)
ISA_TIERS := avx512 avx2 sse2 portable
EMULATED_TIERS := avx512-emulated
BEST_ISA := $(if $(call host_has,__AVX512VL__),avx512,$(if $(call host_has,__AVX2__),avx2,sse2))
else
ISA_TIERS := portable
BEST_ISA := portable
endif

native.suite := criterion
native.flags = $(ARCH)
native.options := --jobs=1
bare.suite := bare
bare.flags := $(portable.flags) $(BARE) -Os
bare.options := $(portable.options) --short
fast-math.flags := $($(BEST_ISA).flags) -Ofast
fast-math.options = $($(BEST_ISA).options) --except=nonfinite
# Without __OPTIMIZE__ the library does not force its kernels inline, which under a sanitizer would
# take minutes to compile.
asan.suite := asan
asan.flags := $($(BEST_ISA).flags) $(ASAN) -U__OPTIMIZE__
asan.options = $($(BEST_ISA).options)
tsan.suite := tsan
tsan.flags := $($(BEST_ISA).flags) $(TSAN) -U__OPTIMIZE__
tsan.options = $($(BEST_ISA).options) --short

TIERS := native $(EMULATED_TIERS) $(ISA_TIERS) fast-math bare
SANITIZER_TIERS := asan tsan

# ---- Building and running ------------------------------------------------------------------------
suite_of = $(or $($(1).suite),minimal)
suite_objects = $(patsubst tests/%.c,$(TESTS)/suites/$(1)/%.o,$(TEST_SOURCES) $($(1).sources))
logs = $(patsubst %,$(TESTS)/logs/%.log,$(1))

define suite_rules
$(TESTS)/suites/$(1)/%.o: tests/%.c $(TEST_INPUTS)
	@mkdir -p $$(@D)
	$$(CC) $(TEST_CFLAGS) $($(1).cflags) -c $$< -o $$@
endef

define tier_rules
$(TESTS)/$(1)/%.o: tests/tier/%.c $(TEST_INPUTS)
	@mkdir -p $$(@D)
	$$(or $$($(1).compile),$$(CC) $(WARNINGS) -I. -Itests $$(CFLAGS) $$($(1).flags) $$(UNOPTIMISED) -c $$< -o $$@)

$(TESTS)/$(1)/run: $(addprefix $(TESTS)/$(1)/,$(TIER_OBJECTS)) $(call suite_objects,$(2))
	$$(CC) $($(2).cflags) $$^ $($(2).ldflags) $(LDLIBS) -o $$@

$(call logs,$(1)): $(TESTS)/$(1)/run always
	@$(TALLY) run $$@ $$($(1).launcher) $$< $$($(1).options) $$(TEST_OPTIONS)
endef

$(foreach suite,$(SUITES),$(eval $(call suite_rules,$(suite))))
$(foreach tier,$(TIERS) $(SANITIZER_TIERS),$(eval $(call tier_rules,$(tier),$(call suite_of,$(tier)))))

$(TESTS)/%/inline_variable.o: UNOPTIMISED := -O0

$(call suite_objects,criterion): $(TESTS)/criterion/flags
$(TESTS)/criterion/flags:
	tests/scripts/get_criterion.sh $(@D) $(CC)

# Compiles the AVX-512 source to LLVM IR, drops the IR's claim on the CPU, and finishes for the host.
avx512-emulated.compile = \
	$(CLANG) $(WARNINGS) -I. -Itests -O1 $(avx512.flags) $(UNOPTIMISED) -include tests/tier/avx512_emulation.h \
		-S -emit-llvm $< -o $@.avx512.ll && \
	sed -E 's/ "(target-cpu|target-features|tune-cpu)"="[^"]*"//g' $@.avx512.ll >$@.ll && \
	$(CLANG) -O1 -march=native -mno-avx512f -Xclang -disable-llvm-passes -c $@.ll -o $@

# The thread sanitizer's fixed memory map does not fit some kernels' address randomisation.
tsan.launcher = env TSAN_OPTIONS=halt_on_error=1 $(shell setarch -R true 2>/dev/null && echo setarch -R)

$(call logs,$(ISA_TIERS:%=size-%)): $(call logs,size-%): always
	@$(TALLY) run $@ tests/scripts/code_size.sh $(TESTS)/$*/only_sgemm.o $(CC) -std=c11 -I. $($*.flags)

$(call logs,dnnbench): $(BUILD)/dnnbench always
	@$(TALLY) run $@ bench/check.sh $<

$(call logs,%-needs-clang): always
	@$(TALLY) run $@ echo "0 passed, 0 failed, 1 skipped"

# Goes on after a failure, so that the total counts everything; a failed build leaves no log.
define run_checks
	@rm -f $(call logs,$(1))
	-@$(MAKE) -s -k -O -j$(TEST_JOBS) $(call logs,$(1))
	@$(TALLY) total $(call logs,$(1))
endef

CHECKS := $(TIERS) $(ISA_TIERS:%=size-%) dnnbench
ifeq ($(shell command -v $(CLANG)),)
CHECKS := $(CHECKS:%-emulated=%-emulated-needs-clang)
endif

.PHONY: always test test-sanitize
test:
	+$(call run_checks,$(CHECKS))

test-sanitize:
	+$(call run_checks,$(SANITIZER_TIERS))

# One tier by itself: test-avx2, test-asan, ...
.PHONY: $(addprefix test-,$(TIERS) $(SANITIZER_TIERS))
$(addprefix test-,$(TIERS) $(SANITIZER_TIERS)): test-%:
	+$(call run_checks,$*)

include tests/lint.mk
