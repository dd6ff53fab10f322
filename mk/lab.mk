.PHONY: soak bench-scale

OPERATIONS ?= 100000
SEED ?= $(shell date +%s)

# Random operations and faults, checked against a model. See docs/reliability.md.
soak:
	go test -C test/soak -count=1 -timeout 0 -v -run TestSoak -operations $(OPERATIONS) -seed $(SEED)

bench: bench-scale

# What each job costs on a node of the usual size, and of ten times that.
bench-scale:
	test/install.sh bench
	go test -C test/soak -timeout 20m -run '^$$' -bench Scale -benchtime 1x
