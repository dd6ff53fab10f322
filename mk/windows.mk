.PHONY: e2e-windows

# The part of make e2e that runs the Windows builds under Wine.
e2e-windows:
	test/install.sh windows
	go test -tags e2e -count=1 -timeout 10m ./test/e2e/windows
