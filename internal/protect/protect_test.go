package protect

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"testing"
)

func unhex(s string) []byte { return must(hex.DecodeString(s)) }

func wantHex(t *testing.T, what string, got []byte, want string) {
	t.Helper()
	if !bytes.Equal(got, unhex(want)) {
		t.Errorf("%s is %x, want %s", what, got, want)
	}
}

// TestInitialVector follows RFC 9001 §A.1 and §A.2, as far as the first block of the client's packet.
func TestInitialVector(t *testing.T) {
	client, server := InitialKeys(unhex("8394c8f03e515708"))
	wantHex(t, "client IV", client.iv[:], "fa044b2f42a3fd3b46fb255c")
	wantHex(t, "server IV", server.iv[:], "0ac1493ca1905853b0bba03e")

	header := unhex("c300000001088394c8f03e5157080000449e00000000")
	packet := client.Seal(append(header, unhex("060040f1010000ed0303ebf8fa56f129")...), len(header), 2)
	wantHex(t, "number and sample", packet[len(header)-NumberSize:][:20], "7b9aec34d1b1c98dd7689fb8ec11d242b123dc9b")
}

// TestChaChaVector follows RFC 9001 §A.5, in steps, since its packet number has three bytes.
func TestChaChaVector(t *testing.T) {
	secret := unhex("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b")
	k := must(NewKey(tls.TLS_CHACHA20_POLY1305_SHA256, secret))
	wantHex(t, "next secret", k.update, "1223504755036d556342ee9361d253421a826c9ecdf3c7148684b36b714881f9")

	payload, ok := k.Open(unhex("4200bff4655e5cd55c41f69080575d7999c25a5bfb"), 4, 654360564)
	if !ok {
		t.Fatal("the packet is not authentic")
	}
	wantHex(t, "payload", payload, "01")

	k.masker.Encrypt(k.mask[:], unhex("5e5cd55c41f69080575d7999c25a5bfb"))
	wantHex(t, "mask", k.mask[:5], "aefefe7d03")
}

func TestSuites(t *testing.T) {
	const headerSize, number = 13, 5<<32 + 7
	plain := append(make([]byte, headerSize), "payload"...)
	for id := range suites {
		t.Run(tls.CipherSuiteName(id), func(t *testing.T) {
			first := must(NewKey(id, make([]byte, 48)))
			second := first.Next()
			buf := make([]byte, 0, 100)
			opens := func(k *Key, flip int) bool {
				packet := second.Seal(append(buf, plain...), headerSize, number)
				if flip >= 0 {
					packet[flip] ^= 1
				}
				n, _ := first.Unmask(packet, headerSize, number-1000)
				inPhase := k.InPhase(packet)
				payload, ok := k.Open(packet, headerSize, n)
				return ok && inPhase && string(payload) == "payload"
			}
			if !opens(second, -1) || opens(first, -1) {
				t.Error("a packet must open under its own generation, and no other")
			}
			for i := range len(plain) + TagSize {
				if opens(second, i) {
					t.Errorf("a packet opens with byte %d changed", i)
				}
			}
			if n := testing.AllocsPerRun(100, func() { opens(second, -1) }); n > 0 {
				t.Errorf("%v allocations per packet", n)
			}
			if _, ok := first.Unmask(make([]byte, headerSize+TagSize-1), headerSize, 0); ok {
				t.Error("unmasked a packet with no whole tag")
			}
		})
	}
	if _, err := NewKey(tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, nil); err == nil {
		t.Error("took a suite of TLS 1.2")
	}
}

func TestWiden(t *testing.T) {
	for _, tc := range []struct{ number, expected uint64 }{
		{0, 0}, {1<<32 - 1, 0}, {1 << 32, 1<<32 - 1}, {1<<32 - 1, 1<<32 + 5},
		{3<<32 + 1<<31 - 1, 3 << 32}, {3<<32 - 1<<31, 3 << 32},
	} {
		if got := widen(uint32(tc.number), tc.expected); got != tc.number {
			t.Errorf("got %#x near %#x, want %#x", got, tc.expected, tc.number)
		}
	}
}
