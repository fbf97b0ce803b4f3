package testkit

import (
	"context"
	"sync"
	"testing"
)

// Background calls run on a goroutine, and ends its context at stop or with the test.
func Background(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
