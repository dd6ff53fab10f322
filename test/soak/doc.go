// Package soak holds the long tests of the built programs: random operations
// and faults checked against a model, and a node at ten times the usual size.
// `make test` runs them small; `make soak` and `make bench-scale` run them whole.
package soak
