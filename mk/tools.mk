.PHONY: deps demo e2e bench bench-plugin

# Install the programs and modules that the tests need: they run with no network.
deps:
	test/install.sh
	go mod download

# Attach containers with cnitool in throwaway namespaces, showing each step.
demo:
	@go test -C test/demo -count=1

# Run real container runtimes, Kubernetes and routers. Needs root.
e2e: deps build
	go test -tags e2e -count=1 -p 1 -timeout 15m ./test/e2e/...

bench: bench-plugin

# BENCH takes the flags of test/bench: make bench-plugin BENCH='-run ipv4'
bench-plugin:
	test/install.sh base bench
	@mkdir -p .cache
	go run ./test/bench -json .cache/bench.json $(BENCH)
