# Tensors of more than 2^31 elements, on the best ISA of the host. Too slow and too large for CI.
$(TESTS)/$(BEST_ISA)/large: $(TESTS)/$(BEST_ISA)/library.o $(patsubst %,$(TESTS)/suites/host/%.o,large/test_large \
		runner/minimal support/elements support/typed_calls support/sweep)
	$(CC) $^ -o $@ $(LDLIBS)

$(TESTS)/suites/host/large/test_large.o: OPTIMISE := -O2

$(call logs,large): $(TESTS)/$(BEST_ISA)/large always
	@$(TALLY) run $@ $< $(is.$(BEST_ISA)) $(TEST_OPTIONS)

.PHONY: test-large
test-large:
	+$(call run_checks,large)
