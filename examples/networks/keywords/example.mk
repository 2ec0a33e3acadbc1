# Keyword spotting in int8 on a Cortex-M4. See docs/networks/keywords.md.
KEYWORDS := $(NETWORKS)/keywords
KEYWORDS_SOURCE := examples/networks/keywords
# A .tflite file; with none, the weights are seeded.
KEYWORDS_MODEL ?=
KEYWORDS_PATH := PYTHONPATH=examples/networks:$(KEYWORDS_SOURCE)
KEYWORDS_CC = $(M4_CC) $(WARNINGS) $(KEYWORDS_WERROR) -I. -I$(KEYWORDS_SOURCE) -Os
KEYWORDS_INPUTS := $(NETWORK_INPUTS) $(wildcard $(M4)/board.* $(KEYWORDS_SOURCE)/*.h)

.PHONY: example-keywords bench-keywords test-keywords-oracle

example-keywords: $(KEYWORDS)/main.elf
	$(M4_QEMU) $<
	@arm-none-eabi-size $< $(KEYWORDS)/model.o

bench-keywords: $(KEYWORDS)/count.elf
	@$(M4_QEMU) $< -icount shift=0

# ---- On the host ---------------------------------------------------------------------------------
LITERT_VENV := $(abspath $(BUILD))/litert-python
LITERT_PYTHON ?= $(LITERT_VENV)/bin/python
LITERT_TOOLS := $(if $(filter $(LITERT_VENV)/%,$(LITERT_PYTHON)),$(LITERT_VENV)/installed)

$(LITERT_VENV)/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check ai-edge-litert==2.4.1
	touch $@

# This takes under a second, so it is done afresh, and another model is never missed.
$(KEYWORDS)/model.c: $(KEYWORDS)/pack $(if $(KEYWORDS_MODEL),$(LITERT_TOOLS)) always
ifeq ($(KEYWORDS_MODEL),)
	$(KEYWORDS_PATH) python3 -B $(KEYWORDS_SOURCE)/seeded.py $(@D)/model.flat
else
	$(KEYWORDS_PATH) $(LITERT_PYTHON) -B $(KEYWORDS_SOURCE)/export.py "$(KEYWORDS_MODEL)" $(@D)/model.flat
endif
	$< $(@D)/model.flat >$@.new
	@mv $@.new $@

$(KEYWORDS)/pack: $(KEYWORDS_SOURCE)/pack.c $(KEYWORDS_INPUTS)
	@mkdir -p $(@D)
	$(CC) $(NETWORK_FLAGS) $(KEYWORDS_WERROR) -O0 $< $(LDLIBS) -o $@

# ---- For the board -------------------------------------------------------------------------------
$(KEYWORDS)/model.o: $(KEYWORDS)/model.c
	$(KEYWORDS_CC) -c $< -o $@

$(KEYWORDS)/network.o: $(KEYWORDS_SOURCE)/network.c $(KEYWORDS_INPUTS)
	@mkdir -p $(@D)
	$(KEYWORDS_CC) -c $< -o $@

$(KEYWORDS)/main.elf: $(KEYWORDS_SOURCE)/main.c
$(KEYWORDS)/count.elf: bench/networks/keywords.c
$(KEYWORDS)/trace.elf: tests/networks/keywords_trace.c
$(KEYWORDS)/main.elf $(KEYWORDS)/count.elf $(KEYWORDS)/trace.elf: $(KEYWORDS)/network.o $(KEYWORDS)/model.o
	$(KEYWORDS_CC) -nostartfiles -T $(M4)/board.ld $(M4)/board.S $^ -lm -o $@

# ---- The checks ----------------------------------------------------------------------------------
KEYWORDS_CHECK = BUILD='$(BUILD)' M4_QEMU='$(M4_QEMU)' $(KEYWORDS_PATH)

NETWORK_CHECKS += keywords
$(call logs,keywords): always
	+@$(KEYWORDS_CHECK) $(TALLY) run $@ tests/networks/keywords.sh $(KEYWORDS)/check

test-keywords-oracle: $(LITERT_TOOLS)
	+@$(KEYWORDS_CHECK) tests/networks/keywords_oracle.sh $(KEYWORDS)/oracle $(LITERT_PYTHON) "$(KEYWORDS_MODEL)"
