// Package doctor examines a node: how full its pools are, and what would break
// its containers' traffic.
package doctor
