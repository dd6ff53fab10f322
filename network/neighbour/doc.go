// Package neighbour makes a Linux node stand in for addresses on its LAN:
// kernel proxy entries that answer ARP and NDP, announcements, and probes.
package neighbour
