# Checks against other frameworks. They need Python, which nothing else does.
ORACLE_PYTHON ?= $(TORCH_PREFIX)/bin/python
ORACLE_TOOLS := $(if $(filter $(TORCH_PREFIX)/%,$(ORACLE_PYTHON)),$(PEERS)/torch-installed)

.PHONY: test-pytorch

test-pytorch: $(BUILD)/libdnn.so $(ORACLE_TOOLS)
	$(ORACLE_PYTHON) tests/oracles/against_pytorch.py $(abspath $<)

$(BUILD)/libdnn.so: tests/tier/library.c $(HEADERS) $(BENCH_OUT)/command
	$(CC) $(WARNINGS) -I. $(CFLAGS) $(ARCH) -shared -fPIC $< $(LDLIBS) -o $@
