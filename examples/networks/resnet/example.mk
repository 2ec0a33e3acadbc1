# Image classification in a static musl binary. See docs/networks/resnet.md.
RESNET := $(NETWORKS)/resnet
RESNET_SAMPLES := $(RESNET)/samples
# Each a name on the hub, or a folder.
RESNET_MODELS ?= timm/resnet18.a1_in1k timm/resnet50.a1_in1k
RESNET_PHOTO ?= $(RESNET_SAMPLES)/skimage/data/coffee.png

.PHONY: example-resnet bench-resnet

# Flattening takes a second, so it is done afresh, and a folder's new weights are never missed.
example-resnet: $(RESNET)/classify $(RESNET_SAMPLES)/installed
	@for model in $(RESNET_MODELS); do \
		echo "$$model" && flat=$(RESNET)/$$(basename "$$model") && \
		$(EXPORT) -m resnet.export photo "$$model" "$(RESNET_PHOTO)" "$$flat.photo" && \
		$(EXPORT) -m resnet.export model "$$model" $(RESNET_SAMPLES)/timm/data/_info "$$flat.model" && \
		$< "$$flat.model" "$$flat.photo" 0 10 || exit; \
	done

bench-resnet: example-resnet $(NETWORK_PEERS)
	@$(PEER_PYTHON) bench/networks/resnet_race.py $(RESNET) "$(RESNET_PHOTO)" $(RESNET_MODELS)

$(RESNET)/classify: examples/networks/resnet/classify.c $(NETWORK_INPUTS)
	@mkdir -p $(@D)
	$(MUSL_CC) -static -s $(NETWORK_FLAGS) $(CFLAGS) $(ARCH) $< $(LDLIBS) -o $@.new
	@bytes=$$(wc -c <$@.new) && echo "$@ has $$bytes bytes" && \
		{ [ $$bytes -lt 1000000 ] || [ "$(CFLAGS)" != -O2 ] || ! echo "error: that is 1 MB or more"; }
	@mv $@.new $@

# Only their data is used: timm's names of ImageNet's classes, and scikit-image's photographs.
$(RESNET_SAMPLES)/installed: $(EXPORT_TOOLS)
	$(EXPORT_PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
		--upgrade --target $(@D) 'timm==1.0.*' 'scikit-image>=0.21,<0.27'
	touch $@

# ---- The check -----------------------------------------------------------------------------------
NETWORK_CHECKS += resnet
$(call logs,resnet): always
	@MUSL_CC='$(MUSL_CC)' $(TALLY) run $@ tests/networks/resnet.sh $(RESNET)/check $(NETWORK_FLAGS) $(ARCH) -Werror
