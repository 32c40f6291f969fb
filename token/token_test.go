package token_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lanes/lanes/token"
)

const protocolID = 0x1122334455667788

var (
	key     = sequence(token.KeySize, 0, 1)
	servers = addresses("192.0.2.1:9000")
)

func sequence(n, first, step int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(first + i*step)
	}
	return b
}

func addresses(texts ...string) (list []netip.AddrPort) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddrPort(text))
	}
	return list
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func reference(name string) []byte {
	return must(base64.StdEncoding.DecodeString(string(must(os.ReadFile("testdata/" + name + ".b64")))))
}

// read returns both parts of a token, which must agree.
func read(t *testing.T, b []byte) (*token.Public, *token.Private) {
	t.Helper()
	public := must(token.Parse(b))
	private := must(token.Open(key, public.ProtocolID, public.Request()))
	if public.Keys != private.Keys || public.Timeout != private.Timeout ||
		!public.Expires.Equal(private.Expires) || !slices.Equal(public.Servers, private.Servers) {
		t.Errorf("the parts disagree:\n%+v\n%+v", public, private)
	}
	return public, private
}

func TestReferenceTokens(t *testing.T) {
	for name, want := range map[string]token.Claims{
		"never-expires": {
			ClientID: 4242, Timeout: 5 * time.Second, NeverExpires: true,
			Servers: addresses("127.0.0.1:40000", "[::1]:40001", "[2001:db8::1:2]:40002"),
		},
		"expired": {ClientID: 7, Timeout: 15 * time.Second, Servers: addresses("127.0.0.1:40000")},
	} {
		t.Run(name, func(t *testing.T) {
			b := reference(name)
			public, private := read(t, b)
			want.ProtocolID, want.UserData = protocolID, sequence(token.UserDataSize, 255, -1)
			if !want.NeverExpires {
				want.Expires = public.Created.Add(time.Second)
			}
			if !reflect.DeepEqual(private.Claims, want) {
				t.Errorf("got  %+v\nwant %+v", private.Claims, want)
			}
			if !bytes.Equal(private.ID[:], b[1069:1085]) {
				t.Errorf("ID %x is not the seal's tag", private.ID)
			}

			// Mint must lay out the same bytes, but for the random ones.
			ours := must(token.Mint(key, want))
			keysAt := bytes.Index(b, public.Keys.ClientToServer[:])
			for _, span := range [][2]int{{0, 21}, {29, 37}, {1085, keysAt}, {keysAt + 64, token.Size}} {
				if !bytes.Equal(ours[span[0]:span[1]], b[span[0]:span[1]]) {
					t.Errorf("Mint differs from netcode in bytes %v", span)
				}
			}
		})
	}
}

func TestMint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now, none := time.Now(), -time.Second
		longest := slices.Repeat(addresses("[2001:db8::1]:65535"), token.MaxServers)
		for name, tc := range map[string]struct{ give, want token.Claims }{
			"defaults": {
				token.Claims{Servers: servers},
				token.Claims{Servers: servers, Timeout: 10 * time.Second, Expires: now.Add(time.Minute)},
			},
			"rounding": {
				token.Claims{Servers: addresses("[::ffff:192.0.2.1]:9000"), Timeout: 1, Expires: now.Add(1999 * time.Millisecond), UserData: []byte("x")},
				token.Claims{Servers: servers, Timeout: time.Second, Expires: now.Add(time.Second)},
			},
			"already expired": {
				token.Claims{Servers: servers, Timeout: -1, Expires: now.Add(-time.Hour)},
				token.Claims{Servers: servers, Timeout: none, Expires: now.Add(-time.Hour)},
			},
			"largest": {
				token.Claims{ClientID: math.MaxUint64, Servers: longest, Timeout: none, NeverExpires: true, UserData: sequence(256, 1, 1)},
				token.Claims{ClientID: math.MaxUint64, Servers: longest, Timeout: none, NeverExpires: true},
			},
		} {
			_, got := read(t, must(token.Mint(key, tc.give)))
			tc.want.UserData = make([]byte, token.UserDataSize)
			copy(tc.want.UserData, tc.give.UserData)
			if !got.Expires.Equal(tc.want.Expires) {
				t.Errorf("%s: expires %v, want %v", name, got.Expires, tc.want.Expires)
			}
			if tc.want.Expires = got.Expires; !reflect.DeepEqual(got.Claims, tc.want) {
				t.Errorf("%s:\ngot  %+v\nwant %+v", name, got.Claims, tc.want)
			}
		}
	})
}

func TestSecretsAreFreshAndHidden(t *testing.T) {
	claims := token.Claims{Servers: servers, UserData: []byte("for the server alone")}
	first, second := must(token.Mint(key, claims)), must(token.Mint(key, claims))
	public, a := read(t, first)
	_, b := read(t, second)
	if bytes.Equal(first[37:61], second[37:61]) || a.ID == b.ID || a.Keys.ClientToServer == b.Keys.ClientToServer ||
		a.Keys.ServerToClient == b.Keys.ServerToClient || a.Keys.ClientToServer == a.Keys.ServerToClient {
		t.Error("a nonce, ID or key repeats")
	}
	request := public.Request()
	if bytes.Contains(first, claims.UserData) ||
		bytes.Contains(request, a.Keys.ClientToServer[:]) || bytes.Contains(request, a.Keys.ServerToClient[:]) {
		t.Error("a secret is in the clear")
	}
}

func TestMintRefuses(t *testing.T) {
	for _, tc := range []struct {
		words  string
		claims token.Claims
	}{
		{"0 addresses", token.Claims{}},
		{"33 addresses", token.Claims{Servers: slices.Repeat(servers, 33)}},
		{"Servers[0]", token.Claims{Servers: make([]netip.AddrPort, 1)}},
		{"Servers[0]", token.Claims{Servers: addresses("0.0.0.0:1")}},
		{"Servers[0]", token.Claims{Servers: addresses("192.0.2.1:0")}},
		{"Servers[1]", token.Claims{Servers: addresses("192.0.2.1:1", "[fe80::1%eth0]:1")}},
		{"257 bytes", token.Claims{Servers: servers, UserData: make([]byte, 257)}},
		{"Timeout", token.Claims{Servers: servers, Timeout: math.MaxInt64}},
		{"1970 to 9999", token.Claims{Servers: servers, Expires: time.Unix(-1, 0)}},
		{"1970 to 9999", token.Claims{Servers: servers, Expires: time.Unix(time.Now().UnixMilli(), 0)}},
		{"not both", token.Claims{Servers: servers, Expires: time.Now(), NeverExpires: true}},
	} {
		if _, err := token.Mint(key, tc.claims); err == nil || !strings.Contains(err.Error(), tc.words) {
			t.Errorf("error %v, want one with %q", err, tc.words)
		}
	}
	for _, size := range []int{0, 16, 64} {
		_, mintErr := token.Mint(make([]byte, size), token.Claims{Servers: servers})
		_, openErr := token.Open(make([]byte, size), 0, nil)
		for _, err := range []error{mintErr, openErr} {
			if err == nil || !strings.Contains(err.Error(), "must be 32") {
				t.Errorf("a key of %d bytes: %v", size, err)
			}
		}
	}
}

// patched returns a reference token with other bytes at an offset.
func patched(offset int, b ...byte) []byte {
	t := reference("expired")
	copy(t[offset:], b)
	return t
}

func TestParseRefuses(t *testing.T) {
	text := must(os.ReadFile("testdata/expired.b64"))
	for _, tc := range []struct {
		token []byte
		want  error
		words string
	}{
		{nil, token.ErrMalformed, "0 bytes, not 2048"},
		{append(reference("expired"), '\n'), token.ErrMalformed, "2049 bytes"},
		{text, token.ErrMalformed, "base64"},
		{slices.Concat([]byte("\uFEFF"), text, []byte("\r\n")), token.ErrMalformed, "base64"},
		{patched(11, '\x1b'), token.ErrVersion, `1.0\x1b`},
		{patched(28, 0xff), token.ErrMalformed, "before it was created"},
		{patched(1089, 0), token.ErrMalformed, "0 servers"},
		{patched(1089, 33), token.ErrMalformed, "33 servers"},
		{patched(1093, 3), token.ErrMalformed, "type 3"},
	} {
		if _, err := token.Parse(tc.token); !errors.Is(err, tc.want) || !strings.Contains(err.Error(), tc.words) {
			t.Errorf("error %v, want %v with %q", err, tc.want, tc.words)
		}
	}
}

func TestParseReadsNoneAndNever(t *testing.T) {
	if p := must(token.Parse(patched(1085, 0))); p.Timeout >= 0 {
		t.Errorf("a timeout of zero is %v, want negative", p.Timeout)
	}
	if p := must(token.Parse(patched(29, binary.LittleEndian.AppendUint64(nil, 1<<63)...))); !p.Expires.IsZero() {
		t.Errorf("an expiry beyond time.Time is %v, want never", p.Expires)
	}
}

func TestOpenRefuses(t *testing.T) {
	whole := reference("never-expires")
	public := must(token.Parse(whole))
	want := func(want error, key []byte, id uint64, request []byte) {
		t.Helper()
		if _, err := token.Open(key, id, request); !errors.Is(err, want) {
			t.Fatalf("error %v, want %v", err, want)
		}
	}
	want(token.ErrMalformed, key, protocolID, whole)
	want(token.ErrMalformed, key, protocolID, public.Request()[1:])
	want(token.ErrProtocolID, key, 1, public.Request())
	want(token.ErrSeal, make([]byte, token.KeySize), protocolID, public.Request())
	for i := range token.RequestSize {
		altered := public.Request()
		altered[i] ^= 1
		if i < len("NETCODE 1.02\x00") {
			want(token.ErrVersion, key, protocolID, altered)
		} else { // even a server of the altered protocol ID sees a broken seal
			want(token.ErrSeal, key, binary.LittleEndian.Uint64(altered[13:]), altered)
		}
	}
}

// FuzzParseAndOpen lays the input over a valid token, so that it gets past the
// checks of size and version.
func FuzzParseAndOpen(f *testing.F) {
	valid := reference("never-expires")
	genuine := must(token.Parse(valid)).Request()
	f.Add(uint16(0), reference("expired")[:40])
	f.Add(uint16(1089), []byte{32, 0, 0, 0, 2})
	f.Add(uint16(0), []byte{})
	f.Fuzz(func(t *testing.T, offset uint16, patch []byte) {
		b := slices.Clone(valid)
		copy(b[offset%token.Size:], patch)
		public, err := token.Parse(b)
		if err != nil {
			if !errors.Is(err, token.ErrMalformed) && !errors.Is(err, token.ErrVersion) {
				t.Fatalf("an unlisted error: %v", err)
			}
			return
		}
		if n := len(public.Servers); n < 1 || n > token.MaxServers || public.Timeout == 0 {
			t.Fatalf("accepted %+v", public)
		}
		request := public.Request()
		_, err = token.Open(key, protocolID, request)
		// The fuzzer cannot forge a seal, so only an untouched request opens.
		if (err == nil) != bytes.Equal(request, genuine) {
			t.Fatalf("Open(%x): %v", request, err)
		}
	})
}
