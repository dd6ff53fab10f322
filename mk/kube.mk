CONTROLLER_GEN ?= go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

.PHONY: generate
generate: ## Rewrite the deep-copy code and the CRDs from agent/api
	$(CONTROLLER_GEN) object crd paths=./agent/api/... output:crd:dir=deploy/crds
