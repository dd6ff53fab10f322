CONTROLLER_GEN ?= go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
DIST ?= dist
ARCH ?= $(shell go env GOARCH)
IMAGE ?= localhost/berth:$(VERSION)

.PHONY: generate image manifest bench-kube

generate: ## Rewrite the deep-copy code and deploy/crds.yaml from agent/api
	$(CONTROLLER_GEN) object paths=./agent/api/...
	$(CONTROLLER_GEN) crd paths=./agent/api/... output:stdout >deploy/crds.yaml

image: manifest ## Build the agent's image, named $(IMAGE), without a container daemon
	GOOS=linux GOARCH=$(ARCH) go build -ldflags '$(LDFLAGS)' -o .cache/image/$(ARCH)/ \
		./cmd/... github.com/containernetworking/plugins/plugins/main/loopback
	go run ./packaging/image -from .cache/image/$(ARCH) -arch $(ARCH) -tag $(IMAGE) \
		-o $(DIST)/berth-$(VERSION)-image-linux-$(ARCH).tar

manifest: ## Join deploy/ into one file that runs $(IMAGE)
	mkdir -p $(DIST)
	for file in access crds daemonset; do echo ---; sed '1{/^---$$/d;}; s|localhost/berth:devel|$(IMAGE)|' deploy/$$file.yaml; done >$(DIST)/berth.yaml

bench: bench-kube

bench-kube: ## Measure 200 agents' claims against a real API server, and an idle agent
	test/install.sh base kubernetes
	go test -tags e2e -run '^$$' -bench '^Benchmark(Claims|Idle)$$' -benchtime 1x -p 1 -timeout 20m ./agent/internal/blocks ./test/e2e/kube
