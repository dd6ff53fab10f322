//go:build e2e && linux

package windows

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func (n *node) wantBerthctl(command string, parts ...string) {
	n.t.Helper()
	wantText(n.t, json.RawMessage(n.berthctl(append(strings.Fields(command), "-o", "json")...)), parts...)
}

func TestBerthctl(t *testing.T) {
	n := newNode(t, pool(`"10.1.0.0/24"`))
	orphan := n.pod("orphan")
	n.add(n.pod("web"))
	n.add(orphan)
	n.hns.RemoveNamespace(orphan.netns)

	n.wantBerthctl("leases", `"hostInterface":"berth1+pods+web+eth0"`, `"state":"live"`, `"state":"dead"`)
	n.wantBerthctl("pools", `"used":2`, `"dead":1`)
	n.wantBerthctl("gc", `"containerID":"orphan"`)
	n.wantEndpoints("web")
	n.wantBerthctl("repair", `"endpoints":1`)

	if out, err := n.program("berthctl.exe", "reset").CombinedOutput(); err == nil {
		t.Fatalf("reset cut a running container off:\n%s", out)
	}
	n.wantBerthctl("reset --force", `"containerID":"web"`)
	n.wantEndpoints()
	if left, _ := os.ReadDir(dataDir()); len(left) > 0 {
		t.Errorf("reset left %v", left)
	}
}

func TestInitWritesAWorkingConflist(t *testing.T) {
	for _, mode := range []string{"nodesubnet", "podsubnet", "overlay"} {
		conflist, err := newNode(t, onlyAddress).program("berthctl.exe", "init", "--mode", mode).Output()
		if err != nil {
			t.Fatalf("init --mode %s: %v", mode, err)
		}
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "10-berth.conflist"), conflist, 0o600))
		n := nodeWith(t, conflist)
		n.add(n.pod("web"))
		n.berthctl("validate", windowsPath(dir)+`\10-berth.conflist`)
		n.berthctl("doctor", "--conf-dir", windowsPath(dir), "--bin-dir", windowsPath(programs))
	}
}
