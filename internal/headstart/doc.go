// Package headstart, once imported, fits the Go runtime to a process that lives
// for a few milliseconds. If any of it fails, only time is lost.
//
// It imports so little in order to be initialised ahead of the other packages.
package headstart
