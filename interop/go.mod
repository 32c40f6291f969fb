module github.com/lanes/lanes/interop

go 1.26.2

replace github.com/lanes/lanes => ..

require (
	github.com/miekg/dns v1.1.74
	github.com/quic-go/quic-go v0.66.0
	github.com/lanes/lanes v0.0.0
	github.com/xtaci/kcp-go/v5 v5.7.6
	golang.org/x/crypto v0.62.0
	google.golang.org/grpc v1.86.0
)

require (
	github.com/juju/ratelimit v1.0.2 // indirect
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/klauspost/cpuid/v2 v2.4.1 // indirect
	github.com/klauspost/reedsolomon v1.14.2 // indirect
	github.com/kr/pretty v0.3.1 // indirect
	github.com/pion/transport/v5 v5.1.4 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	github.com/tjfoc/gmsm v1.4.1 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
