// Package prefault, once imported, has another core map the memory that a short
// process is about to allocate. A quarter of an ADD is page faults, which cost
// less in one batch, and nothing when they overlap the start of the program.
//
// It imports so little in order to be initialised ahead of the other packages.
package prefault
