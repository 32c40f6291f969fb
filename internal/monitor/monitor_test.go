package monitor

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWait(t *testing.T) {
	signal := func(m *Monitor, e Events) {
		m.Lock()
		defer m.Unlock()
		m.Signal(e)
	}
	// Each happens one second into a wait whose deadline is after three.
	for name, tc := range map[string]struct {
		happen func(m *Monitor, d *Deadline, cancel chan struct{})
		want   time.Duration
	}{
		"its event":       {func(m *Monitor, _ *Deadline, _ chan struct{}) { signal(m, Events{Read: 6}) }, time.Second},
		"other events":    {func(m *Monitor, _ *Deadline, _ chan struct{}) { signal(m, Events{Read: 1, Write: 2}) }, 3 * time.Second},
		"cancelled":       {func(_ *Monitor, _ *Deadline, cancel chan struct{}) { close(cancel) }, time.Second},
		"deadline passed": {func(_ *Monitor, d *Deadline, _ chan struct{}) { d.Set(time.Unix(1, 0)) }, time.Second},
		"deadline later":  {func(_ *Monitor, d *Deadline, _ chan struct{}) { d.Set(time.Now().Add(time.Minute)) }, 61 * time.Second},
		"deadline lifted": {func(m *Monitor, d *Deadline, _ chan struct{}) {
			d.Set(time.Time{})
			time.Sleep(time.Hour)
			signal(m, All)
		}, time.Hour + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var m Monitor
				var d Deadline
				start, cancel := time.Now(), make(chan struct{})
				d.Set(start.Add(3 * time.Second))
				time.AfterFunc(time.Second, func() { tc.happen(&m, &d, cancel) })
				m.Lock()
				defer m.Unlock()
				m.Wait(Events{Read: 2}, &d, cancel)
				if took := time.Since(start); took != tc.want || len(m.waiting) > 0 {
					t.Errorf("it waited %v, want %v, and left %d waiters", took, tc.want, len(m.waiting))
				}
			})
		})
	}
}

func TestSignalThatComesTooLateWakesNoLaterWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Monitor
		var d Deadline
		cancel := make(chan struct{})
		m.Lock()
		defer m.Unlock()
		go func() {
			m.Lock()
			defer m.Unlock()
			synctest.Wait()
			close(cancel)
			m.Signal(All)
		}()
		m.Wait(All, nil, cancel)
		d.Set(time.Now().Add(time.Second))
		if m.Wait(All, &d, nil); !d.Passed() {
			t.Error("the second wait ended before its deadline")
		}
	})
}
