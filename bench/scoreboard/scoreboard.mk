# The scoreboard of docs/performance.md. See docs/dnnbench.md.
SCOREBOARD_RUNS ?= .
scoreboard: SCOREBOARD_MS ?= 20
scoreboard-quick: SCOREBOARD_MS ?= 10

.PHONY: scoreboard scoreboard-quick
scoreboard scoreboard-quick: peers $(if $(wildcard $(PEERS)/pytorch.so),peer-pytorch)
	@BUILD='$(BUILD)' PEERS='$(PEERS)' CC='$(CC)' CLANG='$(CLANG)' CFLAGS='$(CFLAGS)' \
	    SCOREBOARD_MS='$(SCOREBOARD_MS)' bench/scoreboard/run.sh \
	    $(if $(filter %-quick,$@),quick,full) '$(value SCOREBOARD_RUNS)'
