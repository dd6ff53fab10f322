# Each part of the project keeps its own targets in mk/.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/berth-cni/berth/platform.Version=$(VERSION)
GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT ?= .cache/tools/golangci-lint-$(GOLANGCI_LINT_VERSION)

# One set of flags for every target, so that they share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath

.DEFAULT_GOAL := build
.PHONY: build test lint clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

test:
	go test -count=1 -timeout 20m ./...

lint: $(GOLANGCI_LINT)
	GOOS=linux go vet -tags e2e ./...
	GOOS=windows go vet -tags e2e ./...
	GOOS=linux $(GOLANGCI_LINT) run
	GOOS=windows $(GOLANGCI_LINT) run

.cache/tools/golangci-lint-%:
	GOBIN='$(abspath $(@D))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*
	mv $(@D)/golangci-lint $@

clean:
	rm -rf bin dist .cache

include $(wildcard mk/*.mk)
