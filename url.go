package lanes

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A target is a parsed URL.
type target struct {
	scheme string
	host   string // may be empty
	port   uint16
	// addressed says that the URL has a port; only then is the rest of its address meaningful.
	addressed bool
	family    string // "4" or "6" to look up only such addresses
	pin       *pin
	lanes     []LaneConfig
}

func parseURL(raw string) (target, error) {
	t, err := splitURL(strings.TrimSpace(strings.TrimPrefix(raw, "\uFEFF"))) // as it may come from a file
	if err != nil {
		return t, fmt.Errorf("lanes: URL %q: %w", raw, err)
	}
	return t, nil
}

// splitURL does without url.Parse, which refuses an IPv6 zone as people write it.
func splitURL(raw string) (t target, err error) {
	scheme, rest, found := strings.Cut(raw, "://")
	if !found {
		return t, errors.New("it has no scheme: write udp://HOST:PORT or quic://HOST:PORT")
	}
	if t.scheme = strings.ToLower(scheme); t.scheme != "udp" && t.scheme != "quic" {
		return t, fmt.Errorf("unknown scheme %q: use udp or quic", scheme)
	}
	address, query, _ := strings.Cut(rest, "?")
	if err := t.setAddress(strings.TrimSuffix(address, "/")); err != nil {
		return t, err
	}
	return t, t.setOptions(query)
}

func (t *target) setAddress(address string) error {
	if address == "" {
		return nil
	}
	if strings.ContainsAny(address, "/@#") {
		return errors.New("it takes a host, a port and options, but no user, path or fragment")
	}
	host, port, err := net.SplitHostPort(address)
	if bad, ok := errors.AsType[*net.AddrError](err); ok { // its own text has the address unquoted
		return fmt.Errorf("%s: write HOST:PORT, with an IPv6 address in brackets", bad.Err)
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return fmt.Errorf("bad port %q: use a number from 0 to 65535", port)
	}
	if ip, zone, _ := strings.Cut(host, "%"); len(zone) > len("25") { // RFC 6874 writes the % as %25
		host = ip + "%" + strings.TrimPrefix(zone, "25")
	}
	t.host, t.port, t.addressed = host, uint16(n), true
	if t.named() && strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "" {
		return fmt.Errorf("bad host %q: use an IP address, or a name of ASCII letters, digits, dots and hyphens", host)
	}
	return nil
}

func (t *target) setOptions(query string) error {
	options, err := url.ParseQuery(query)
	if err != nil {
		return fmt.Errorf("%w: write options as NAME=VALUE&NAME=VALUE", err)
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		values := options[name]
		if len(values) > 1 {
			return fmt.Errorf("option %q is given %d times: give it once", name, len(values))
		}
		switch name {
		case "pin":
			b, err := base64.RawURLEncoding.DecodeString(values[0])
			if err != nil || len(b) != len(pin{}) {
				return fmt.Errorf("bad pin %q: copy all 43 characters from the listener's URL", values[0])
			}
			t.pin = (*pin)(b)
		case "lane":
			kind, err := ParseKind(values[0])
			if err != nil {
				return fmt.Errorf("unknown lane kind %q: use one of %s", values[0], strings.Join(kindNames, ", "))
			}
			t.lanes = []LaneConfig{{Kind: kind}}
		default:
			return fmt.Errorf("unknown option %q: the options are pin and lane", name)
		}
	}
	return nil
}

func (t target) hostPort() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

// String returns the URL without its lane option, which a dialer does not need.
func (t target) String() string {
	s := t.scheme + "://" + strings.Replace(t.hostPort(), "%", "%25", 1)
	if t.pin != nil {
		s += "?pin=" + t.pin.String()
	}
	return s
}

// at returns t with another address.
func (t target) at(addr netip.AddrPort) target {
	t.host, t.port, t.addressed = addr.Addr().String(), addr.Port(), true
	return t
}

// named reports whether the host is a name, and not an IP address.
func (t target) named() bool {
	_, err := netip.ParseAddr(t.host)
	return err != nil && t.host != ""
}

func unmap(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

// reachable replaces a wildcard, which cannot be dialed everywhere, with loopback.
func reachable(addr netip.AddrPort) netip.AddrPort {
	switch addr.Addr() {
	case netip.Addr{}, netip.IPv4Unspecified(), netip.IPv6Unspecified(): // Go's wildcard is dual-stack
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), addr.Port())
	}
	return addr
}

// familyOf returns "4" or "6", as in the names of networks.
func familyOf(ip netip.Addr) string {
	if ip.Unmap().Is4() {
		return "4"
	}
	return "6"
}
