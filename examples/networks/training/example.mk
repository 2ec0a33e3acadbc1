# Training on Fashion-MNIST; see docs/networks/training.md.
TRAINING := $(NETWORKS)/training
TRAINING_INPUTS := $(NETWORK_INPUTS) $(wildcard examples/networks/training/*.h)
TRAINING_CC = mkdir -p $(@D) && $(CC) $(NETWORK_FLAGS) $(CFLAGS) $(ARCH)
FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
TRAINING_FILES := $(foreach part,train t10k,$(part)-images-idx3-ubyte $(part)-labels-idx1-ubyte)
TRAINING_DATA := $(TRAINING_FILES:%=$(TRAINING)/data/%)

.PHONY: example-training bench-training
example-training: $(TRAINING_DATA) $(TRAINING)/train
	$(TRAINING)/train $(TRAINING)/data $(TRAINING_OPTIONS)

$(TRAINING_DATA): $(TRAINING)/data/%: $(wildcard $(FASHION_MNIST)/*-ubyte.gz)
	@test -e "$(FASHION_MNIST)/$*.gz" || { echo "error: $(FASHION_MNIST)/$*.gz is missing:" \
		"install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder" >&2; exit 1; }
	@mkdir -p $(@D)
	gzip -dc "$(FASHION_MNIST)/$*.gz" >$@.new || { rm $@.new; exit 1; }
	@mv $@.new $@

$(TRAINING)/train: examples/networks/training/train.c $(TRAINING_INPUTS)
	$(TRAINING_CC) $< $(LDLIBS) -o $@

$(TRAINING)/race.so: bench/networks/training.c $(TRAINING_INPUTS)
	$(TRAINING_CC) -shared -fPIC $< $(LDLIBS) -o $@

bench-training: $(TRAINING_DATA) $(TRAINING)/race.so | $(NETWORK_PEERS)
	for threads in 1 2; do \
		$(PEER_PYTHON) bench/networks/training.py $(TRAINING)/race.so $(TRAINING)/data $$threads || exit; \
	done

NETWORK_CHECKS += training
$(call logs,training): always
	@HEADERS= WARNINGS= $(TALLY) run $@ tests/networks/training.sh $(TRAINING)/check "$(FASHION_MNIST)" \
		$(CC) $(NETWORK_FLAGS) $(ARCH)
