# The reference plugins and cnitool, at the versions that go.mod pins.
CNI_TOOLS := $(CURDIR)/.cache/cni

.PHONY: deps cni-tools e2e

deps: ## Install every program that the tests need
	test/install.sh

cni-tools:
	go build -o $(CNI_TOOLS)/ $$(go list tool | grep ^github.com/containernetworking/)

e2e: deps build cni-tools ## Run real container runtimes, Kubernetes and routers (needs root)
	go test -tags e2e -count=1 -p 1 -timeout 15m ./test/e2e/...
