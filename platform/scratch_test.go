package platform

import (
	"os"
	"testing"
)

// scratch is t.TempDir without its check: os.RemoveAll fails under Wine 8,
// where `make e2e` runs these tests.
func scratch(t *testing.T) string {
	dir, err := os.MkdirTemp("", "berth")
	require(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func require(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
