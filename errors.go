package lanes

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

var (
	// ErrMessageTooLarge is matched by the error of a send that is past a size limit.
	ErrMessageTooLarge = errors.New("lanes: message too large")
	// ErrWouldBlock is from a call that never waits, when it would have to.
	ErrWouldBlock = errors.New("lanes: the call would block")
	// ErrWrongKey is matched by the error of a read whose message was encrypted with another key than
	// the one given to [Conn.SetEncryption].
	ErrWrongKey = errors.New("lanes: the two ends set different encryption keys")

	errWriteClosed = fmt.Errorf("lanes: sending on this lane has ended: %w", net.ErrClosed)
)

// State is where a connection stands.
type State int

// The states. A dialer goes from Disconnected through the two Sending states to Connected, or ends in one
// of the four failures of a dial. A connection ends in Disconnected or ConnectionTimedOut.
const (
	ConnectTokenExpired State = iota
	ConnectionTimedOut
	ConnectionRequestTimedOut
	ChallengeResponseTimedOut
	ConnectionDenied
	Disconnected
	SendingConnectionRequest
	SendingChallengeResponse
	Connected
)

// String describes the state in a few words.
func (s State) String() string {
	return nameOf(s, []string{
		"connect token expired", "connection timed out", "connection request timed out",
		"challenge response timed out", "connection denied", "disconnected",
		"sending connection request", "sending challenge response", "connected",
	})
}

// A Cause tells apart the ways in which a dial fails or a connection ends. It is an error, so that
// errors.Is(err, lanes.ErrServerFull) finds it in a [*CloseError].
type Cause uint8

// Why a listener refuses a dialer. These values are on the wire.
const (
	ErrServerFull       Cause = iota + 1 // it has MaxClients, or a full accept queue
	ErrNoToken                           // only one of the two ends uses tokens
	ErrBadToken                          // the token is sealed with another key, or its keys were not proved
	ErrTokenExpired                      // by the listener's clock
	ErrTokenUsed                         // a token admits once
	ErrWrongServer                       // the token does not name this listener
	ErrAlreadyConnected                  // the client is connected with a later token, or the address is taken
	ErrWrongSharedKey                    // the keys differ, or only one end has one
	ErrWrongProtocolID                   // see Config.ProtocolID
	ErrLanesDiffer                       // see Config.Lanes
	ErrWrongVersion                      // the ends speak different versions of the protocol
	ErrRefused                           // by Config.Admit, the listener's TLS config, or its closing

	ErrUntrusted // the other end failed a check of its identity
	ErrAborted   // it was closed without waiting for reliable data, or gave up waiting
	ErrReplaced  // the listener admitted the same client again
	ErrReset     // the peer no longer knows the connection, as after a restart
	ErrProtocol  // one end broke the protocol
	ErrBroken    // the socket or the backend failed
	ErrTooSlow   // it fell too far behind the broadcasts of a Group
)

var causeNames = []string{
	"no cause", "server full", "no token", "bad token", "token expired", "token used", "token for another server",
	"already connected", "wrong shared key", "wrong protocol ID", "lanes differ", "another protocol version",
	"refused", "not trusted", "aborted", "replaced by a newer connection", "reset by the peer",
	"protocol violation", "socket failed", "too slow",
}

// Error names the cause in a few words.
func (c Cause) Error() string { return nameOf(c, causeNames) }

// A CloseError says why a dial failed or a connection ended.
type CloseError struct {
	// State is the final state.
	State State
	// Cause is zero for a timeout, and for a close that lost no data.
	Cause Cause
	// Code and Reason are what was given to [Conn.CloseWithReason] or [Conn.Abort]. Otherwise Code is
	// zero, and Reason has the details of the Cause. If Remote, Reason is the peer's text: escape it.
	Code   uint32
	Reason string
	// Remote says that the peer ended or refused the connection.
	Remote bool

	err error
}

// Error describes the failure on one line. Text from the peer is quoted if it is not plain.
func (e *CloseError) Error() string {
	parts := []string{"lanes", e.State.String()}
	if e.Remote {
		parts[1] += " by the peer"
	}
	if e.State == ConnectTokenExpired {
		parts[1] = e.State.String()
	} else if e.Cause != 0 {
		parts = append(parts, e.Cause.Error())
	}
	if e.Code != 0 {
		parts = append(parts, fmt.Sprint("code ", e.Code))
	}
	if e.Reason != "" {
		parts = append(parts, printable(e.Reason))
	}
	return strings.Join(parts, ": ")
}

// Is matches the Cause.
func (e *CloseError) Is(target error) bool { return e.Cause != 0 && target == error(e.Cause) }

// Unwrap returns the local error behind the failure, such as a context's or a certificate's, if any.
func (e *CloseError) Unwrap() error { return e.err }

// Timeout reports whether a dial timed out. It is false for [ConnectionTimedOut]: callers take a timeout
// from Read for a deadline, and try again.
func (e *CloseError) Timeout() bool {
	return e.State == ConnectionRequestTimedOut || e.State == ChallengeResponseTimedOut
}

// Temporary returns false. It makes a CloseError a [net.Error].
func (e *CloseError) Temporary() bool { return false }

// orderly reports whether the connection ended with nothing lost and nothing to say.
func (e *CloseError) orderly() bool { return e.finished() && e.Code == 0 && e.Reason == "" }

// finished reports whether the end that closed had all its reliable data confirmed.
func (e *CloseError) finished() bool { return e.State == Disconnected && e.Cause == 0 }

func printable(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		return strconv.Quote(s)
	}
	return s
}
