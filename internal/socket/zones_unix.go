//go:build linux || darwin

package socket

import (
	"net"
	"strconv"
)

// maxZones bounds the cache on a host whose interfaces come and go.
const maxZones = 64

// zones converts between IPv6 zones as package net spells them and the kernel's interface indexes.
// It remembers its answers, because each costs a listing of all interfaces.
type zones struct{ known []zone }

type zone struct {
	name  string
	index uint32
}

func (z *zones) name(index uint32) string {
	if index == 0 {
		return ""
	}
	for _, known := range z.known {
		if known.index == index {
			return known.name
		}
	}
	name := strconv.FormatUint(uint64(index), 10)
	if iface, err := net.InterfaceByIndex(int(index)); err == nil {
		name = iface.Name
	}
	z.remember(zone{name, index})
	return name
}

func (z *zones) index(name string) uint32 {
	if name == "" {
		return 0
	}
	for _, known := range z.known {
		if known.name == name {
			return known.index
		}
	}
	index, _ := strconv.ParseUint(name, 10, 32)
	if iface, err := net.InterfaceByName(name); err == nil {
		index = uint64(iface.Index)
	}
	z.remember(zone{name, uint32(index)})
	return uint32(index)
}

func (z *zones) remember(found zone) {
	if len(z.known) == maxZones {
		z.forget()
	}
	z.known = append(z.known, found)
}

// forget is for after a failed send: an interface may have come back under another index.
func (z *zones) forget() { z.known = z.known[:0] }
