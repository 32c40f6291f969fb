package lanes_test

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/internal/lanetest"
	"github.com/lanes/lanes/netsim"
)

var urlPin = strings.Repeat("A", 43)

// badURLs has what the error about each must mention.
var badURLs = map[string][]string{
	"":                                       {"no scheme", "udp://HOST:PORT", "quic://HOST:PORT"},
	"192.0.2.1:4000":                         {"no scheme"},
	"tcp://192.0.2.1:4000":                   {`scheme "tcp"`, "udp or quic"},
	"udp://192.0.2.1":                        {"missing port", "HOST:PORT"},
	"udp://2001:db8::1:4000":                 {"brackets"},
	"udp://192.0.2.1:65536":                  {`port "65536"`, "0 to 65535"},
	"udp://192.0.2.1:":                       {`port ""`},
	"udp://192.0.2.1:4000/chat":              {"path"},
	"udp://me@192.0.2.1:4000":                {"user"},
	"udp://my host:4000":                     {`host "my host"`, "IP address"},
	"udp://[2001:db8::g]:4000":               {"bad host"},
	"udp://192.0.2.1:4000?lanes=x":           {`option "lanes"`, "pin and lane"},
	"udp://192.0.2.1:4000?lane=fast":         {`kind "fast"`, "reliable-ordered", "unreliable-unordered"},
	"udp://192.0.2.1:4000?lane":              {`kind ""`},
	"udp://192.0.2.1:4000?pin=" + urlPin[1:]: {"bad pin", "43 characters"},
	"udp://192.0.2.1:4000?pin=a&pin=b":       {`"pin"`, "once"},
	"udp://192.0.2.1:4000?pin=a;lane=b":      {"NAME=VALUE&"},
}

func TestBadURLIsExplained(t *testing.T) {
	lanetest.RunOn(t, "udp", 1, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		cfg := w.Config(nil, lanetest.ClientAddr)
		for url, words := range badURLs {
			_, dialErr := lanes.Dial(t.Context(), url, cfg)
			_, listenErr := lanes.Listen(url, cfg)
			_, packetErr := lanes.ListenPacket(url, cfg)
			for _, err := range []error{dialErr, listenErr, packetErr} {
				errorMentions(t, err, append(words, url)...)
			}
		}
	})
}

func TestURLsAsPeopleWriteThem(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		l := w.Listen(&lanes.Config{SharedKey: meshKey, Lanes: []lanes.LaneConfig{{Kind: lanes.UnreliableSequenced}}})
		plain := w.Scheme + "://" + lanetest.ServerAddr
		for _, url := range []string{
			strings.ToUpper(plain), plain + "/", "\uFEFF" + l.URL() + "\r\n", w.Scheme + "://[::ffff:192.0.2.1]:4000",
			plain + "?lane=UnreliableSequenced", plain + "/?lane=UNRELIABLE_SEQUENCED", l.URL() + "&lane=unreliable-sequenced",
		} {
			if _, err := w.Dial(url, &lanes.Config{SharedKey: meshKey}); err != nil {
				t.Errorf("%q: %v", url, err)
			}
		}
	})
}

func TestURLWithAZone(t *testing.T) {
	lanetest.Run(t, lanetest.Clean, func(t *testing.T, w *lanetest.World) {
		for _, zone := range []string{"eth0", "25", "Wi-Fi 2"} {
			addr := "[fe80::1%" + zone + "]:4000"
			l := w.Listen(&lanes.Config{SharedKey: meshKey, Socket: w.Socket(addr)})
			for _, url := range []string{w.Scheme + "://" + addr, l.URL()} {
				c, err := w.Dial(url, &lanes.Config{SharedKey: meshKey, Socket: w.Socket("[fe80::2%" + zone + "]:0")})
				must(t, err)
				if got := c.RemoteAddr().String(); got != addr {
					t.Errorf("%q reached %v", url, got)
				}
			}
		}
	})
}

func TestListenOnAnyAddress(t *testing.T) {
	onLoopback(t, func(t *testing.T, scheme string) {
		address := ":0"
		for range 2 { // any port, and then a given one
			l, err := lanes.Listen(scheme+"://"+address, nil)
			must(t, err)
			port := l.Addr().(*net.UDPAddr).AddrPort().Port()
			_, service, _ := net.SplitHostPort(l.Addr().String())
			address = ":" + service
			urls := []string{l.URL(), scheme + "://" + address, scheme + "://" + l.Addr().String(), scheme + "://localhost" + address}
			for _, ip := range ipv6Loopback() {
				urls = append(urls, scheme+"://"+netip.AddrPortFrom(ip, port).String())
			}
			for _, url := range urls {
				connectOnLoopback(t, l, url, nil)
			}
			must(t, l.Close())
		}
	})
}

// FuzzURL checks that a URL is refused in plain text, or else gives a listener whose own URL means the same.
// A Config.Socket keeps it off the network.
func FuzzURL(f *testing.F) {
	for url := range badURLs {
		f.Add(url)
	}
	for _, url := range []string{"udp://", "QUIC://Example.test:1/?lane=reliable_ordered", "udp://[fe80::1%25eth0]:0", "udp://\x00"} {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		socket, err := netsim.New(1, netsim.Link{}).Listen(lanetest.ServerAddr)
		must(t, err)
		defer socket.Close()
		cfg := &lanes.Config{Socket: socket, TLS: keptIdentity(t)}
		first, err := lanes.Listen(url, cfg)
		if err != nil {
			if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
				t.Fatalf("the error has a control character: %q", err)
			}
			return
		}
		must(t, first.Close())
		second, err := lanes.Listen(first.URL(), cfg)
		must(t, err)
		must(t, second.Close())
		if first.URL() != second.URL() {
			t.Fatalf("%q became %q, and then %q", url, first.URL(), second.URL())
		}
	})
}
