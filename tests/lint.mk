# Formatting, static analysis and warnings as errors. Each check is a target, so they run in parallel.
CLANG_FORMAT ?= clang-format-14
CLANG_TIDY ?= clang-tidy-14
CROSS_CLANG ?= clang-19
CROSS_CLANG_TIDY ?= clang-tidy-19

C_FILES := $(HEADERS) $(sort $(shell find tests bench examples tools -name '*.[ch]'))
PROGRAM_SOURCES := $(filter-out tests/% bench/dnnbench/peers/%,$(filter %.c,$(C_FILES)))
# Those that ask for an ISA. The rest differ only in the library, which is checked itself for each.
ISA_PROGRAM_SOURCES := $(shell grep -lE 'DNN__|dnn__|_inline|__(AVX|SSE|FMA)' \
	$(PROGRAM_SOURCES) /dev/null)
LINT_CFLAGS := -I. -Itests -Itests/runner $(BENCH_CPPFLAGS)
# How far the analyser follows each function. Its own default, 225000, makes lint about twice as slow.
ANALYSER_NODES ?= 25000
# Only clang can warn of statements that are chained with commas.
CLANG_WARNINGS := -Wcomma
TIDY_CFLAGS := -std=c11 $(CLANG_WARNINGS) $(LINT_CFLAGS) -fno-caret-diagnostics \
	-Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_NODES)
TIER_SOURCES := $(wildcard tests/tier/*.c)

# Criterion's hook needs Criterion, which lint does not.
TIDY_SOURCES := $(PROGRAM_SOURCES) $(filter-out tests/tier/library.c tests/tier/only_sgemm.c \
	tests/tier/layer.c tests/runner/criterion_summary.c,$(filter tests/%.c,$(C_FILES)))

# ---- The builds whose headers are checked --------------------------------------------------------
triple.neon := aarch64-linux-gnu
triple.sve := aarch64-linux-gnu
triple.armv7 := arm-linux-gnueabihf
triple.rvv := riscv64-linux-gnu
CROSS_ISAS := $(call rows_of,triple)

# Following every path through the operators takes most of lint's time. They differ between ISAs
# only in constants and in DNN__MASKS, so the one with more branches stands for the rest.
ANALYSED_ISAS := $(or $(filter avx2,$(ISA_TIERS)),portable)

# The rest of the library is the same text for every ISA. These add one lane, and sizeless vectors.
TIDIED_ISAS := $(filter-out $(ANALYSED_ISAS),portable sve)

target_flags = $(if $(triple.$(1)),--target=$(triple.$(1))) $(call flags_of,$(1))
HOST_COMPILERS := gcc "$(CLANG) $(CLANG_WARNINGS)"
lint_compilers = $(if $(triple.$(1)),$(filter %gcc,$(call compiler_of,$(1))) \
	"$(CROSS_CLANG) $(CLANG_WARNINGS) --target=$(triple.$(1))",$(HOST_COMPILERS))

# Version 14 has no RVV intrinsics, and would see the portable back end. A newer one stands in, held
# to the same checks.
tidy = $(if $(filter riscv64-%,$(triple.$(1))),$(CROSS_CLANG_TIDY),$(CLANG_TIDY)) --quiet
TIDY_CHECKS = $(subst $(space),$(comma),-* $(shell $(CLANG_TIDY) --list-checks | sed -n 's/^  *//p'))

# ---- The checks, slowest first -------------------------------------------------------------------
LINT_CHECKS := $(ANALYSED_ISAS:%=lint/paths/%) lint/python lint/format lint/tests lint/types/bare \
	$(foreach isa,$(ISA_TIERS) $(CROSS_ISAS),lint/isa/$(isa) lint/types/$(isa)) \
	$(TIDY_SOURCES:%=lint/tidy/%) lint/offers lint/isa_knowledge

.PHONY: lint format
## For contributors: Checks format, warnings, static analysis and which header may know what.
lint:
	@$(MAKE) -s -k -O -j$(TEST_JOBS) $(LINT_CHECKS)
	@echo "lint: clean"

## For contributors: Rewrites the C files with clang-format.
format:
	$(CLANG_FORMAT) -i $(C_FILES)

lint/format: always
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

# Which header may know what. Each lint first shows that it finds planted faults.
lint/offers lint/isa_knowledge: lint/%: always
	tests/scripts/lint_self_test.sh $* $(BUILD)/lint/$*
	awk -f tests/scripts/c_code.awk -f tests/scripts/$*.awk $(HEADERS)

PYTHON_FILES := $(sort $(shell find tests bench examples -name '*.py'))
PYTHON_LINTERS := $(abspath $(BUILD))/python-linters

$(PYTHON_LINTERS)/bin/ruff:
	python3 -m venv $(PYTHON_LINTERS)
	$(PYTHON_LINTERS)/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

lint/python: $(PYTHON_LINTERS)/bin/ruff always
	$< check --quiet --no-cache --config tests/pyproject.toml $(PYTHON_FILES)
	$< format --quiet --no-cache --config tests/pyproject.toml --check $(PYTHON_FILES)
	MYPYPATH=examples/networks $(PYTHON_LINTERS)/bin/mypy --config-file tests/pyproject.toml \
		--explicit-package-bases --no-error-summary --cache-dir=/dev/null $(PYTHON_FILES)

# The analyser skips functions in headers unless it is told that they are the subject.
ANALYSE_HEADERS := -Xclang -analyzer-opt-analyze-headers

lint/paths/%: always
	$(CLANG_TIDY) --quiet tests/tier/library.c -- $(TIDY_CFLAGS) $(call flags_of,$*) $(ANALYSE_HEADERS)

# Every check on the ISA's own header, and all but the analyser's on the rest of the library.
lint/isa/%: always
	$(call tidy,$*) --checks='$(TIDY_CHECKS)' tests/tier/layer.c -- $(TIDY_CFLAGS) \
		$(call target_flags,$*) $(ANALYSE_HEADERS)
	$(if $(filter $*,$(TIDIED_ISAS)),$(call tidy,$*) --checks='$(TIDY_CHECKS)$(comma)-clang-analyzer-*' \
		tests/tier/library.c -- $(TIDY_CFLAGS) $(call target_flags,$*))

# The tests are built without the intrinsics' headers, and need not be read with them.
lint/tidy/%: $(BENCH_GENERATED) always
	$(CLANG_TIDY) --quiet $* -- $(TIDY_CFLAGS) $(if $(filter $*,$(TEST_SOURCES) $(FUZZ_SOURCES)),-DDNN_NO_SIMD)

programs_for = $(if $(filter portable,$(1)),$(PROGRAM_SOURCES),\
	$(if $(filter $(1),$(ISA_TIERS)),$(ISA_PROGRAM_SOURCES)))

# Declarations do not change with the ISA, so only those that hold kernels are read alone for each.
headers_for = $(if $(filter portable,$(1)),$(HEADERS),$(wildcard dnn_gemm.h dnn_isa_*.h))

# Each header first and alone, then the implementation both ways, then the programs.
lint/types/%: $(BENCH_GENERATED) always
	for compiler in $(call lint_compilers,$*); do \
		for header in $(call headers_for,$*); do \
			echo "#include \"$$header\"" | \
				$$compiler $(WARNINGS) -Werror $(call flags_of,$*) -O2 -fsyntax-only -x c - || exit; \
		done; \
		$$compiler $(WARNINGS) -Werror $(LINT_CFLAGS) $(call flags_of,$*) -O2 -fsyntax-only \
			$(TIER_SOURCES) $(call programs_for,$*) || exit; \
	done

lint/tests: always
	for compiler in $(HOST_COMPILERS); do \
		$$compiler $(TEST_CFLAGS) -Werror $(LINT_CFLAGS) -fsyntax-only \
			$(TEST_SOURCES) $(FUZZ_SOURCES) tests/large/test_large.c $(POSIX) $(NO_SYSTEM) $(MINIMAL) || exit; \
	done
