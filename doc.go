// Package lanes is an encrypted transport for games, real-time applications and tunnels. One connection
// carries several lanes. Each has its own delivery guarantee, its [Kind], and never waits for another.
//
// [Listen] and [Dial] give a [Conn], which is a [net.Conn] and a [net.PacketConn] on its first lane, and
// reaches all lanes through [Conn.Send], [Conn.Receive] and [Conn.Lane]. [ListenPacket] gives one
// [net.PacketConn] for many peers. Both ends must use this package.
//
// # URLs
//
// The scheme picks what is underneath: udp:// is this module's own reliability layer, and quic:// is
// quic-go. A program behaves the same on both. A URL takes two options:
//
//	pin=HASH    the listener's key, as [Listener.URL] gives it
//	lane=KIND   short for a [Config.Lanes] of one lane; see [ParseKind]
//
// # Trust
//
// A dialer verifies the listener by the pin, [Config.Token], [Config.SharedKey] and [Config.TLS]. Each
// that is given must pass. With none it uses the system's roots, except on loopback.
//
// # Closing
//
// There is nothing to flush. [Conn.Close] returns once the peer has all reliable data, so a program that
// writes, closes and exits loses nothing.
package lanes
