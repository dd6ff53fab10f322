package pool

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/berth-cni/berth/conflist"
)

func parse(t *testing.T, spec conflist.PoolSpec) conflist.Pool {
	t.Helper()
	pools, err := conflist.ParsePools("pools", spec)
	if err != nil {
		t.Fatal(err)
	}
	return pools[0]
}

// The CIDR rows are the worked figures of Kubernetes' KEP-3070 and its docs.
func TestBands(t *testing.T) {
	for _, test := range []struct {
		entry, static string
		dynamic       int64
		last          string
	}{
		{"192.168.0.0/16", "192.168.0.1-192.168.1.0", 65278, "192.168.255.254"},
		{"192.168.0.0/22", "192.168.0.1-192.168.0.64", 958, "192.168.3.254"},
		{"192.168.0.0/26", "192.168.0.1-192.168.0.16", 46, "192.168.0.62"},
		{"10.96.0.0/24", "10.96.0.1-10.96.0.16", 238, "10.96.0.254"},
		{"10.96.0.0/20", "10.96.0.1-10.96.1.0", 3838, "10.96.15.254"},
		{"10.96.0.0/16", "10.96.0.1-10.96.1.0", 65278, "10.96.255.254"},
		{"10.96.0.0/21", "10.96.0.1-10.96.0.128", 1918, "10.96.7.254"},
		{"10.96.0.0/23", "10.96.0.1-10.96.0.32", 478, "10.96.1.254"},
		{"10.96.0.0/25", "10.96.0.1-10.96.0.16", 110, "10.96.0.126"},
		{"10.96.0.0/27", "10.96.0.1-10.96.0.16", 14, "10.96.0.30"},
		{"10.96.0.0/28", "", 14, "10.96.0.14"},
		{"10.96.0.0/31", "", 2, "10.96.0.1"},
		{"10.96.0.7/32", "", 1, "10.96.0.7"},
		{"fd00::/112", "fd00::1-fd00::100", 65279, "fd00::ffff"},
		{"fd00::/123", "fd00::1-fd00::10", 15, "fd00::1f"},
		{"fd00::/124", "", 15, "fd00::f"},
		{"fd00::/64", "fd00::1-fd00::100", math.MaxInt64, "fd00::ffff:ffff:ffff:ffff"},
		{"10.0.0.0-10.0.0.15", "", 16, "10.0.0.15"},
		{"10.0.0.0-10.0.0.16", "10.0.0.0-10.0.0.15", 1, "10.0.0.16"},
	} {
		spans := Spans(parse(t, conflist.PoolSpec{Addresses: []string{test.entry}}))
		static := ""
		if spans[0].Static {
			static, spans = spans[0].Range.String(), spans[1:]
		}
		if len(spans) != 1 || static != test.static || spans[0].Size() != test.dynamic || spans[0].Range.To().String() != test.last {
			t.Errorf("%s: static band %q, then %+v", test.entry, static, spans)
		}
	}
}

func TestSpansAgreeWithCountingEveryAddress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	addr := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }
	for range 300 {
		from, size := random.IntN(600), 1+random.IntN(900)
		gateway := random.IntN(1500)
		spec := conflist.PoolSpec{
			Addresses:     []string{fmt.Sprintf("%s-%s", addr(from), addr(from+size-1))},
			AvoidBuggyIPs: random.IntN(2) == 0,
			Gateway:       conflist.PerFamily{addr(gateway).String()},
		}
		left := map[int]bool{gateway: true}
		for range random.IntN(5) {
			start, length := random.IntN(1500), random.IntN(200)
			spec.Exclude = append(spec.Exclude, fmt.Sprintf("%s-%s", addr(start), addr(start+length)))
			for n := range length + 1 {
				left[start+n] = true
			}
		}
		spans := Spans(parse(t, spec))
		var given int64
		for n := range 1600 {
			want := n >= from && n < from+size && !left[n] && (!spec.AvoidBuggyIPs || n%256 != 0 && n%256 != 255)
			i := slices.IndexFunc(spans, func(s Span) bool { return s.Contains(addr(n)) })
			if want != (i >= 0) || want && spans[i].Static != (size > 16 && n-from < max(16, size/16)) {
				t.Fatalf("%+v: %s is in span %d of %+v", spec, addr(n), i, spans)
			}
			if want {
				given++
			}
		}
		for _, span := range spans {
			given -= span.Size()
		}
		if given != 0 {
			t.Fatalf("%+v: the sizes are off by %d", spec, given)
		}
	}
}

func TestRangeInASubnetLeavesOutItsEdges(t *testing.T) {
	spans := Spans(parse(t, conflist.PoolSpec{Addresses: []string{"10.0.0.0-10.0.0.7"}, Subnet: conflist.PerFamily{"10.0.0.0/29"}}))
	if len(spans) != 1 || spans[0].Range.String() != "10.0.0.1-10.0.0.6" || spans[0].Subnet.Bits() != 29 {
		t.Errorf("got %+v", spans)
	}
}
