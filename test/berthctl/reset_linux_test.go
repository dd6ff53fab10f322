package berthctl

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/nftables"

	"github.com/berth-cni/berth/test/lab"
)

func TestResetRemovesBerthAndNothingElse(t *testing.T) {
	t.Parallel()
	node := lab.NewLAN(t).Node(4)
	private := node.Network(lab.Conflist("private", overlay))
	added := private.MustAdd(lab.NewContainer(t).WithPorts(lab.Port{HostPort: 8080, ContainerPort: 80, Protocol: "tcp"}))
	node.Network(lab.Conflist("lan", nodeSubnet)).MustAdd(lab.NewContainer(t))
	node.Nftables(func(conn *nftables.Conn) error {
		conn.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "theirs"})
		return nil
	})
	notes := filepath.Join(node.DataDir, "notes.txt")
	if err := os.WriteFile(notes, nil, 0o600); err != nil {
		t.Fatal(err)
	}

	mustSay(t, ctl(t, node, 1, "reset"), "(interfaces: 2)", "--force")
	mustSay(t, ctl(t, lab.NewNode(t), 1, "reset", "--force", "--data-dir", node.DataDir), "another network namespace")
	node.MustReach(added.Addrs()...)

	if removed := report[removal](t, node, 0, "reset", "--force").Removed; len(removed) != 2 {
		t.Errorf("removed %+v", removed)
	}
	mustSay(t, ctl(t, node, 0, "reset"), "are gone")
	if files, _ := filepath.Glob(filepath.Join(filepath.Dir(node.DataDir), "[dsl]*", "*")); !slices.Equal(files, []string{notes}) {
		t.Errorf("files: %q", files)
	}
	node.Nftables(func(conn *nftables.Conn) error {
		tables, err := conn.ListTables()
		if len(tables) != 1 || tables[0].Name != "theirs" {
			t.Errorf("tables: %+v", tables)
		}
		return err
	})
	node.MustBeClean()
	node.MustReach(lab.LANAddrs(1)...)
	node.MustReach(private.MustAdd(lab.NewContainer(t)).Addrs()...)
}

func TestResetWaitsForTheAgentToStop(t *testing.T) {
	t.Parallel()
	node := lab.NewNode(t)
	socket, err := net.Listen("unix", filepath.Join(node.DataDir, "berthd.sock"))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	mustSay(t, ctl(t, node, 1, "reset", "--force"), "berthd is running")
}
