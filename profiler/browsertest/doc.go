// Package browsertest drives the profiler's page in Chromium. It is a module of its own, so that chromedp
// stays out of the main go.mod.
//
// Without Chromium the tests skip, unless LANES_CI=1. This remakes the picture in the docs:
//
//	go test -run Screenshot -screenshot ../../docs/images/profiler.png
package browsertest
