// Package platform holds what differs by operating system and is not
// networking: locks, state folders, sysctls and logging.
package platform

// Version is the release of all three programs. The build sets it.
var Version = "devel"
