//go:build e2e && linux

package install

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-cni/berth/test/lab"
)

// advised returns the conflist under a heading of docs/migrating.md.
func advised(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(lab.Root(), "docs/migrating.md"))
	match := regexp.MustCompile("(?s)## " + heading + "\n.*?```json\n(.*?)```").FindSubmatch(page)
	if match == nil {
		t.Fatalf("no conflist under %q: %v", heading, err)
	}
	return string(match[1])
}

func TestFromPtpUnderRunningContainers(t *testing.T) {
	node, conflist := lab.NewLAN(t).Node(10), advised(t, "From ptp")
	before, after := node.Network(strings.Replace(conflist, `"berth"`, `"ptp"`, 1)), node.Network(conflist)
	old, young := lab.NewContainer(t), lab.NewContainer(t)
	oldAddress, youngAddress := before.MustAdd(old).Addrs()[0], after.MustAdd(young).Addrs()[0]
	if oldAddress == youngAddress {
		t.Fatalf("both have %s", oldAddress)
	}
	old.MustReach(youngAddress)
	young.MustReach(oldAddress)

	after.MustDel(old)
	old.Destroy()
	heir := lab.NewContainer(t).WithArg("IP", oldAddress.String())
	// The old link, and its route, go a moment after its namespace.
	lab.Eventually(t, func() error { _, err := after.Add(heir); return err })
	heir.MustReach(youngAddress)
	after.MustDel(young, heir)
	node.MustBeClean()
}

func TestFromMacvlan(t *testing.T) {
	lan := lab.NewLAN(t)
	node, web := lan.Node(10), lab.NewContainer(t)
	address := node.Network(advised(t, "From macvlan")).MustAdd(web).Addrs()[0]
	lan.Host(20).MustReach(address)
	node.MustReach(address)
}
