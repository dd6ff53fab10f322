package hns

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/berth-cni/berth/conflist"
)

type storedName struct {
	Name  string
	Owner conflist.Attachment // zero for a foreign name
}

func storedNames(t testing.TB) []storedName {
	data, err := os.ReadFile("testdata/names-v1.json")
	must(t, err)
	var names []storedName
	must(t, json.Unmarshal(data, &names))
	return names
}

// Endpoints outlive an upgrade, so the fixture must never be edited to fit the code.
func TestNamesOfTheFirstFormat(t *testing.T) {
	for _, stored := range storedNames(t) {
		owner, ours := ownerOf(stored.Name)
		if owner != stored.Owner || ours != (stored.Owner != conflist.Attachment{}) {
			t.Errorf("%q is read as %+v, %v", stored.Name, owner, ours)
		}
		if ours && endpointName(stored.Owner) != stored.Name {
			t.Errorf("%v is named %q, not %q", stored.Owner, endpointName(stored.Owner), stored.Name)
		}
	}
}

func FuzzEndpointName(f *testing.F) {
	for _, stored := range storedNames(f) {
		f.Add(stored.Name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if owner, ours := ownerOf(name); ours && endpointName(owner) != name {
			t.Fatalf("%q is taken for %q", name, endpointName(owner))
		}
	})
}
