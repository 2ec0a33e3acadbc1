# ops/dnn_cblas.h as a library, for programs that keep their own BLAS header. See docs/cblas.md.
CBLAS_HEADERS := $(filter-out dnn_conv.h,$(wildcard dnn*.h ops/dnn_cblas*.h))
# DNN_STATIC hides the dnn_ names, so the archive links beside a program's own copy of them.
CBLAS_SOURCE := -DDNN_STATIC -DDNN__CBLAS_API=extern -include ops/dnn_cblas.h -x c /dev/null

.PHONY: cblas
cblas: $(BUILD)/libdnn_cblas.so $(BUILD)/libdnn_cblas.a

$(BUILD)/cblas/dnn_cblas.o: $(CBLAS_HEADERS) ops/cblas.mk $(BENCH_OUT)/command
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(ARCH) -fPIC -c $(CBLAS_SOURCE) -o $@

# These signatures never change, so the soname needs no version. nodelete: the pool's threads outlive
# a dlclose, and so must their code.
$(BUILD)/libdnn_cblas.so: $(BUILD)/cblas/dnn_cblas.o
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),-z,nodelete $< $(LDLIBS) -o $@

$(BUILD)/libdnn_cblas.a: $(BUILD)/cblas/dnn_cblas.o
	$(AR) rcs $@ $<

-include bench/cblas/race.mk
