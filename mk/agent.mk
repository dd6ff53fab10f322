.PHONY: bench-layer2

bench: bench-layer2

# How long a LAN host takes to learn of a Service address's next owner.
bench-layer2:
	go test -run '^$$' -bench Failover -benchtime 7x ./agent/internal/layer2
