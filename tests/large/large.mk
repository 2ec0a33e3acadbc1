# Tensors of more than 2^31 elements, on the native build. Too slow and too large for CI.
$(TESTS)/native/large: $(TESTS)/native/library.o $(patsubst %,$(TESTS)/suites/host/%.o,large/test_large \
		runner/minimal support/elements support/typed_calls support/sweep)
	$(CC) $^ -o $@ $(LDLIBS)

$(TESTS)/suites/host/large/test_large.o: OPTIMISE := -O2

$(call logs,large): $(TESTS)/native/large always
	@$(TALLY) run $@ $< $(TEST_OPTIONS)

.PHONY: test-large
test-large:
	+$(call run_checks,large)
