// Package lab runs the built programs in throwaway Linux namespaces and sends
// real packets between them.
//
// A test package hands its TestMain to Main. Its tests then make nodes,
// containers and LANs, all of which go away when the test ends. Nothing in a
// lab has a route to the machine or beyond it, and no two nodes share state,
// so tests may run in parallel.
//
// Methods that arrange things fail the test that made their receiver. Methods
// whose failure a test may want to see return an error.
package lab
