# How work would be shared among 16 and 64 threads, on paper. Rewrites the table that ends the page.
.PHONY: bench-balance
bench-balance: $(BUILD)/balance
	@bench/balance/table.sh $< >$<.md
	@cat $<.md
	@sed '/^| Work |/,$$d' docs/scaling.md | cat - $<.md >$<.page
	@cp $<.page docs/scaling.md

# It plans and runs few kernels, so they are not forced inline, which saves most of the compile time.
$(BUILD)/balance: $(wildcard bench/balance/*.[ch]) $(HEADERS) \
    $(filter-out %/main.o %/library.o,$(BENCH_OBJECTS))
	$(CC) $(WARNINGS) $(BENCH_CPPFLAGS) $(ARCH) -O1 -U__OPTIMIZE__ $(LDFLAGS) \
	    $(filter %.c %.o,$^) $(LDLIBS) -ldl -o $@
