# Checks each ISA's K loop for spills, and models its speed; docs/kernel-model.md describes it.
MODEL := bench/kernel_model
MODEL_ONLY ?= *

.PHONY: model
model: $(BUILD)/model/fresh
	@$(MODEL)/model.sh $(BUILD)/model '$(MODEL_ONLY)'

# The script compiles only what is missing, so stale assembly must go.
$(BUILD)/model/fresh: $(HEADERS) $(wildcard $(MODEL)/*)
	@rm -rf $(@D)
	@mkdir -p $(@D)
	@touch $@
