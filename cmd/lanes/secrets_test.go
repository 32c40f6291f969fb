//go:build unix

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const samplePin = "OqzYmXxS-VfZgjAZpPMNWheGrAOm0h-ptxqr9Q9uPfI"

func saved(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func sample(name string) string { return string(must(os.ReadFile(filepath.Join("testdata", name)))) }

func TestStoredFormatsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for name, save := range map[string]func(string) string{
		"clean":       func(s string) string { return s },
		"no newline":  strings.TrimSpace,
		"CRLF":        strings.NewReplacer("\n", "\r\n").Replace,
		"BOM":         func(s string) string { return "\uFEFF" + s },
		"UTF-16":      func(s string) string { return must(utf16.String(s)) },
		"white space": func(s string) string { return "\n " + strings.ReplaceAll(s, "\n", " \t\n  ") + " \n\n" },
		"wrapped":     func(s string) string { return regexp.MustCompile(`[\w+/]{30}`).ReplaceAllString(s, "$0\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			inspect := command(t, "token inspect --token-key-file", saved(t, save(sample("token.key"))), saved(t, save(sample("netcode.token"))))
			inspect.exits(exitOK)
			inspect.stdout.await(t, `^Protocol ID  0x1122334455667788
Created .*
Expires      never
Timeout      5s
Server       127.0.0.1:40000
Server       \[::1]:40001
Server       \[2001:db8::1:2]:40002
Seal         good
Client ID    4242
User data    "\\xff\\xfe.*\\x01"
$`)
			listener := command(t, "listen udp://127.0.0.1:0 --identity", saved(t, save(sample("identity.pem")))).start()
			if url := listener.url(); !strings.HasSuffix(url, "?pin="+samplePin) {
				t.Errorf("the URL is %s", url)
			}
		})
	}
}

func TestTokenNewAndInspect(t *testing.T) {
	t.Parallel()
	env := "LANES_TOKEN_KEY=" + command(t, "keygen").exits(exitOK)
	token := command(t, "token new --client-id 7 --server [2001:db8::1]:9 --expires never --timeout -1s --user-data", "red\x1b").with(env).exits(exitOK)
	inspect := command(t, "token inspect").with(env).reading(token)
	inspect.exits(exitOK)
	inspect.stdout.await(t, `(?s)Expires +never.*Timeout +none.*\[2001:db8::1]:9.*Client ID +7.*"red\\x1b"`)
	command(t, "token inspect --token-key-file testdata/token.key").reading(token).exits(exitFailure, "another key")
	if out := command(t, "token inspect testdata/expired.token").exits(exitOK); !strings.Contains(out, "(expired)") || strings.Contains(out, "Client ID") {
		t.Errorf("got:\n%s", out)
	}
}

func TestSecretsAreNeverOverwritten(t *testing.T) {
	t.Parallel()
	damaged := sample("identity.pem")[:300]
	file := saved(t, damaged)
	command(t, "listen udp://127.0.0.1:0 --identity", file).exits(exitFailure, "restore the file")
	command(t, "keygen", file).exits(exitFailure, "exists")
	if string(must(os.ReadFile(file))) != damaged || len(must(os.ReadDir(filepath.Dir(file)))) != 1 {
		t.Error("the file was changed, or another was left beside it")
	}
	if mode := must(os.Stat(newKey(t))).Mode(); mode != 0o600 {
		t.Errorf("a key's mode is %v", mode)
	}
}

func TestAnEmptySecretIsAnError(t *testing.T) {
	t.Parallel()
	command(t, "listen udp://127.0.0.1:0").with("LANES_KEY=").exits(exitFailure, "LANES_KEY: it is empty")
	command(t, "listen udp://127.0.0.1:0 --key-file", saved(t, "\n")).exits(exitFailure, "it is empty")
	command(t, "listen udp://127.0.0.1:0 --key-file", saved(t, "c2hvcnQ=")).exits(exitFailure, "at least 16", "lanes keygen")
}
