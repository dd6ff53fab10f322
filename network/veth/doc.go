// Package veth is the Linux driver. An endpoint is a routed veth pair: the
// container sends everything to the host's end, and the host has one route for
// each of the container's addresses.
package veth
