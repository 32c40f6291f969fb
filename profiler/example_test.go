package profiler_test

import (
	"context"
	"log"
	"net/http"

	"github.com/lanes/lanes"
	"github.com/lanes/lanes/profiler"
)

func Example() {
	p := profiler.New(nil)
	http.Handle("/debug/lanes", p)
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:6060", nil)) }()

	l, err := lanes.Listen("udp://:4000", &lanes.Config{Trace: p.Trace})
	if err != nil {
		log.Fatal(err)
	}
	for {
		c, err := l.AcceptConn(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer c.Close()
			if err := c.Send(0, []byte("welcome"), lanes.WithLabel("greeting")); err != nil {
				log.Print(err)
			}
		}()
	}
}
