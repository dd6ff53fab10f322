// Package agent is berthd, the node agent: everything that needs a running
// process. Containers start, stop and talk without it.
package agent
