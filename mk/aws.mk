.PHONY: bench-aws

bench: bench-aws

# A burst on a cold EC2 node, and addresses held over addresses used, against the fake EC2.
bench-aws:
	go test -tags e2e -run '^$$' -bench . -benchtime 1x ./test/e2e/aws
