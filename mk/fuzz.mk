.PHONY: fuzz

FUZZTIME ?= 30s

# Run every fuzz test for FUZZTIME. make test runs only their seeds.
fuzz:
	grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; \
	done
