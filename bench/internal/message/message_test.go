package message_test

import (
	"slices"
	"testing"

	"github.com/lanes/lanes/bench/internal/message"
)

func TestChecker(t *testing.T) {
	source := message.NewSource(message.Ordered, 64)
	first, second := slices.Clone(source.Next()), slices.Clone(source.Next())
	flipped := slices.Clone(second)
	flipped[63] ^= 1

	for name, tc := range map[string]struct {
		next []byte
		ok   bool
	}{
		"in order": {second, true},
		"repeated": {first, false},
		"skipped":  {source.Next(), false},
		"flipped":  {flipped, false},
		"cut":      {second[:63], false},
		"spliced":  {slices.Concat(second[:32], first[32:]), false},
		"empty":    {nil, false},
	} {
		var c message.Checker
		if err := c.Check(first); err != nil {
			t.Fatal(err)
		}
		if err := c.Check(tc.next); (err == nil) != tc.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
