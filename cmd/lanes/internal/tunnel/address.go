package tunnel

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// A Target is where a server sends a stream or a flow.
type Target struct {
	Network string `json:"network"` // "tcp" or "udp"
	Address string `json:"address"` // HOST:PORT
}

// String returns what [ParseTarget] reads.
func (t Target) String() string { return t.Address + "/" + t.Network }

// A Forward leads from a local address to a target.
type Forward struct {
	Local string // HOST:PORT
	Target
}

const (
	hostPattern   = `(\[[^\[\]]+\]|[\w.-]+)`
	targetPattern = hostPattern + `:(\d+)(?:/((?i)tcp|udp))?$`
)

var (
	targetSyntax  = regexp.MustCompile(`^` + targetPattern)
	forwardSyntax = regexp.MustCompile(`^(?:(\*|` + hostPattern + `?):)?(\d+):(.*)$`)
)

// ParseTarget reads HOST:PORT, with /tcp or /udp after it. Two spellings of one IP address or one name give the
// same Target; a name and its address do not.
func ParseTarget(text string) (Target, error) {
	m := targetSyntax.FindStringSubmatch(text)
	if m == nil {
		return Target{}, errors.New("want HOST:PORT or HOST:PORT/udp, with an IPv6 address in brackets")
	}
	port, err := strconv.ParseUint(m[2], 10, 16)
	if err != nil || port == 0 {
		return Target{}, errors.New("the target's port must be from 1 to 65535")
	}
	host := strings.Trim(m[1], "[]")
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().String()
	} else {
		host = strings.ToLower(host)
	}
	return Target{cmp.Or(strings.ToLower(m[3]), "tcp"), net.JoinHostPort(host, strconv.FormatUint(port, 10))}, nil
}

// ParseForward reads [BIND:]PORT:TARGET, as ssh -L does. BIND is 127.0.0.1 if it is left out, and every address if
// it is empty or "*".
func ParseForward(text string) (Forward, error) {
	m := forwardSyntax.FindStringSubmatch(text)
	if m == nil || !targetSyntax.MatchString(m[4]) {
		return Forward{}, errors.New("want [BIND:]PORT:HOST:HOSTPORT[/udp], such as 8080:127.0.0.1:80")
	}
	if _, err := strconv.ParseUint(m[3], 10, 16); err != nil {
		return Forward{}, errors.New("the local port must be from 0 to 65535")
	}
	bind := strings.Trim(m[2], "[]")
	if m[1] == "" && text[0] != ':' {
		bind = "127.0.0.1"
	}
	target, err := ParseTarget(m[4])
	return Forward{net.JoinHostPort(bind, m[3]), target}, err
}
