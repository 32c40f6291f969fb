// Package netsim puts a seeded, imperfect link under UDP programs: delay,
// jitter, loss, outages, duplication, reordering, corruption, a rate with a
// queue, and an MTU, all of which can change while it runs.
//
// A [Link] describes the impairments, and there are three places to apply one:
//
//   - [New] makes a network in memory. Under [testing/synctest] an hour on it
//     passes in an instant.
//   - [Wrap] goes around any [net.PacketConn].
//   - [NewRelay] stands between real UDP clients and their server.
//
// A Link's figures hold for each direction. With the same seed, the same
// packets sent in the same order at the same times meet the same fate.
// Everything here is safe for concurrent use.
package netsim
