package lanes

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// A Dialer dials with the signature of [net.Dialer], for http.Transport, net.Resolver and the like.
// The zero Dialer dials udp:// with the default Config.
type Dialer struct {
	// URL gives the scheme and the options; the default is "udp://". If it has an address, as a
	// [Listener.URL] does, every dial goes there, whatever address it asks for.
	URL    string
	Config *Config
}

// DialContext connects to address, which is HOST:PORT.
//
// For the networks "tcp", "tcp4" and "tcp6" it returns [Conn.Stream], and fails unless lane 0 is
// [ReliableOrdered]. For "udp", "udp4" and "udp6" it returns the [*Conn], which is a [net.PacketConn] too.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	networks := []string{"tcp", "tcp4", "tcp6", "udp", "udp4", "udp6"}
	if !slices.Contains(networks, network) {
		return nil, fmt.Errorf("lanes: %w: use one of %s", net.UnknownNetworkError(network), strings.Join(networks, ", "))
	}
	protocol, family := network[:3], network[3:]
	t := target{scheme: "udp"}
	if d.URL != "" {
		var err error
		if t, err = parseURL(d.URL); err != nil {
			return nil, err
		}
	}
	if !t.addressed {
		if err := t.setAddress(address); err != nil {
			return nil, fmt.Errorf("lanes: address %q: %w", address, err)
		}
		if ip, err := netip.ParseAddr(t.host); err == nil && family != "" && family != familyOf(ip) {
			return nil, fmt.Errorf("lanes: network %q cannot reach %v: use %q", network, ip, protocol)
		}
		t.family = family
	}
	c, err := dial(ctx, t, d.Config)
	switch {
	case err != nil:
		return nil, err
	case protocol == "udp":
		return c, nil
	case c.lanes[0].Kind != ReliableOrdered:
		err := fmt.Errorf("network %q needs lane 0 to be %v, but it is %v", network, ReliableOrdered, c.lanes[0].Kind)
		c.Abort(0, err.Error())
		return nil, fmt.Errorf("lanes: %w", err)
	}
	return c.Stream(), nil
}

// Dial is [Dialer.DialContext] without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}
