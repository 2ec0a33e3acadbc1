# Formatting, static analysis and warnings as errors. Each check is a target, so they run in parallel.
C_FILES := $(HEADERS) $(sort $(shell find $(wildcard tests bench examples) -name '*.[ch]'))
PROGRAM_SOURCES := $(filter-out tests/% bench/peers/%,$(filter %.c,$(C_FILES)))
LINT_CFLAGS := -I. -Itests -Itests/runner $(BENCH_CPPFLAGS)

# The library is analysed once for each ISA. Criterion's hook needs Criterion, which lint does not.
TIDY_SOURCES := $(PROGRAM_SOURCES) $(filter-out tests/tier/library.c tests/tier/only_sgemm.c \
	tests/runner/criterion_summary.c,$(filter tests/%.c,$(C_FILES)))
LINT_CHECKS := lint/format $(ISA_TIERS:%=lint/library/%) $(ISA_TIERS:%=lint/types/%) \
	lint/types/bare lint/tests $(TIDY_SOURCES:%=lint/tidy/%)

.PHONY: lint format
lint:
	@$(MAKE) -s -k -O -j$(TEST_JOBS) $(LINT_CHECKS)
	@echo "lint: clean"

format:
	$(CLANG_FORMAT) -i $(C_FILES)

lint/format: always
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

# The analyser skips functions in headers unless it is told that they are the subject.
lint/library/%: always
	$(CLANG_TIDY) --quiet tests/tier/library.c -- -std=c11 $(LINT_CFLAGS) $($*.flags) \
		-fno-caret-diagnostics -Xclang -analyzer-opt-analyze-headers

lint/tidy/%: $(BENCH_GENERATED) always
	$(CLANG_TIDY) --quiet $* -- -std=c11 $(LINT_CFLAGS) -fno-caret-diagnostics

# Each header first and alone, then the implementation both ways, then the programs.
lint/types/%: $(BENCH_GENERATED) always
	for compiler in gcc $(CLANG); do \
		for header in $(HEADERS); do \
			echo "#include \"$$header\"" | \
				$$compiler $(WARNINGS) -Werror $($*.flags) -O2 -fsyntax-only -x c - || exit; \
		done; \
		$$compiler $(WARNINGS) -Werror $(LINT_CFLAGS) $($*.flags) -O2 -fsyntax-only tests/tier/*.c \
			$(if $(filter $*,$(ISA_TIERS)),$(PROGRAM_SOURCES)) || exit; \
	done

lint/tests: always
	for compiler in gcc $(CLANG); do \
		$$compiler $(TEST_CFLAGS) -Werror $(LINT_CFLAGS) -fsyntax-only \
			$(sort $(TEST_SOURCES) $(minimal.sources) $(bare.sources)) || exit; \
	done
