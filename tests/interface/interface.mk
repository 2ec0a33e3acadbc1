# The released interface, and the code and names in the manual. Both checks are part of `make test`.
CHECKS += interface docs

$(call logs,interface): always
	@$(TALLY) run $@ tests/interface/check.sh $(TESTS)/interface $(CC)

$(call logs,docs): single always
	@$(TALLY) run $@ tests/interface/docs.sh $(TESTS)/docs $(CC) -I$(BUILD)

.PHONY: test-interface test-docs
test-interface test-docs: test-%:
	+$(call run_checks,$*)
