package quicbackend

import (
	"errors"

	"github.com/quic-go/quic-go"

	"github.com/lanes/lanes/internal/backend"
)

const (
	// maxFarewell leaves room in the closing packet for a Handshake packet before it.
	maxFarewell = 1090

	// codeVersion closes a handshake in another version of the framing. It lies above every cause.
	codeVersion quic.ApplicationErrorCode = 1 << 40
	// codeNoProtocol is TLS's no_application_protocol alert (RFC 9001 §8.1).
	codeNoProtocol quic.TransportErrorCode = 0x178
)

// A farewell is what a CONNECTION_CLOSE frame carries. quic-go discards unread stream data when one comes,
// so it repeats what the peer must not miss, as far as that fits.
type farewell struct {
	backend.Goodbye
	answer  []byte // the listener's, or nil if the dialer is known to have it
	confirm []byte // the body of a confirmation
}

func (f farewell) encode() (quic.ApplicationErrorCode, string) {
	b := appendFrame(nil, frameReason, []byte(f.Reason[:min(len(f.Reason), backend.MaxReason)]))
	appendIfItFits := func(kind byte, body []byte) {
		if longer := appendFrame(b, kind, body); body != nil && len(longer) <= maxFarewell {
			b = longer
		}
	}
	appendIfItFits(frameAnswer, f.answer)
	appendIfItFits(frameConfirm, f.confirm)
	return quic.ApplicationErrorCode(f.Cause)<<32 | quic.ApplicationErrorCode(f.Code), string(b)
}

func parseFarewell(code quic.ApplicationErrorCode, phrase string) farewell {
	malformed := farewell{Goodbye: backend.Goodbye{Cause: backend.Violation, Reason: "malformed goodbye"}}
	if code >= codeVersion {
		return malformed
	}
	f := farewell{Goodbye: backend.Goodbye{Cause: backend.Cause(code >> 32), Code: uint32(code)}}
	if unspoken(f.Cause) {
		// quic-go answers late packets with the closing packet that the peer's link withheld.
		return farewell{Goodbye: backend.Goodbye{Cause: backend.Reset}}
	}
	for b := []byte(phrase); len(b) > 0; {
		kind, body, size, _ := parseFrame(b)
		switch {
		case size == 0:
			return malformed
		case kind == frameReason && len(body) <= backend.MaxReason:
			f.Reason = string(body)
		case kind == frameAnswer:
			f.answer = body
		case kind == frameConfirm:
			f.confirm = body
		default:
			return malformed
		}
		b = b[size:]
	}
	return f
}

// unspoken reports whether a link ends for this cause without telling its peer.
func unspoken(c backend.Cause) bool {
	return c == backend.Silence || c == backend.Broken || c == backend.Reset
}

// explain translates the error with which quic-go ended a connection.
func explain(err error) (f farewell, remote bool) {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		return parseFarewell(closed.ErrorCode, closed.ErrorMessage), closed.Remote
	}
	if is[*quic.StatelessResetError](err) {
		return farewell{Goodbye: backend.Goodbye{Cause: backend.Reset}}, true
	}
	if is[*quic.IdleTimeoutError](err) {
		return farewell{Goodbye: backend.Goodbye{Cause: backend.Silence}}, false
	}
	if failed, ok := errors.AsType[*quic.TransportError](err); ok {
		return farewell{Goodbye: because(backend.Violation, err)}, failed.Remote
	}
	return farewell{Goodbye: because(backend.Broken, err)}, false
}

func because(cause backend.Cause, err error) backend.Goodbye {
	reason := err.Error()
	return backend.Goodbye{Cause: cause, Reason: reason[:min(len(reason), backend.MaxReason)]}
}

// versionMismatch reports whether err ended a handshake between two versions of QUIC, of the application
// protocol or of the framing.
func versionMismatch(err error) bool {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		return closed.ErrorCode == codeVersion
	}
	if failed, ok := errors.AsType[*quic.TransportError](err); ok {
		return failed.ErrorCode == codeNoProtocol
	}
	return is[*quic.VersionNegotiationError](err) || errors.Is(err, backend.ErrVersion)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
