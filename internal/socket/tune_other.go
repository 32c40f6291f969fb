//go:build !linux && !darwin && !windows

package socket

func (*Socket) tune(udpSocket) {}
