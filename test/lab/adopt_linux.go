package lab

import "testing"

// Adopt gives the lab's methods to a network namespace that something else made
// inside the lab, such as a box or a pod. It stays its maker's to destroy.
func Adopt(t testing.TB, name, path string) *Namespace {
	ns := &Namespace{Name: name, Path: path, t: t}
	t.Cleanup(func() {
		if ns.handle != nil {
			ns.handle.Close()
		}
	})
	return ns
}

// Join makes an adopted namespace host number n of the LAN.
func (l *LAN) Join(ns *Namespace, n int) {
	l.t.Helper()
	l.join(ns, n)
}
