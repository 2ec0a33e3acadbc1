# Each way of getting the library, tried from outside the checkout; docs/installing.md lists them.
#
# The name of a check is a script in tests/packaging and its arguments, joined by dots.
PACKAGING := $(BUILD)/packaging

# The slowest come first.
PACKAGING_CHECKS := dist single cmake copy pkg_config clone install \
	same_code.gcc.portable same_code.gcc.avx512 same_code.gcc.sve same_code.clang-19.rvv
PACKAGING_LOGS := $(PACKAGING_CHECKS:%=$(PACKAGING)/%.log)

$(PACKAGING)/%.log: always
	@set -- $(subst ., ,$*) && script=tests/packaging/$$1.sh && shift && \
		HEADERS='$(LIBRARY_HEADERS)' WARNINGS='$(WARNINGS)' MAKE='$(MAKE_COMMAND)' CC='$(CC)' \
		$(TALLY) run $@ $$script $(basename $@) "$$@"

.PHONY: test-packaging
test-packaging:
	@rm -f $(PACKAGING_LOGS)
	-@$(MAKE) -s -k -O -j$(TEST_JOBS) $(PACKAGING_LOGS)
	@$(TALLY) total $(PACKAGING_LOGS)
