//go:build race

package socket

func init() { raceDetector = true }
