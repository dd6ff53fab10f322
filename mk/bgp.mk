.PHONY: bench-services

bench: bench-services

# Failover, and the time from creating a Service to its first answer, on a two-node cluster.
bench-services: deps
	go test -tags e2e -run '^$$' -bench Services -benchtime 1x -timeout 20m ./test/e2e/kube
