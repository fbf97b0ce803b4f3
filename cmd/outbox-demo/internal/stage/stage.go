// Package stage sets up what every demo needs.
package stage

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
)

// Stage is a Postgres with an outbox, a JetStream server, and a relay between them.
type Stage struct {
	// DatabaseURL and Pool connect as the superuser.
	DatabaseURL string
	Pool        *pgxpool.Pool
	Broker      *testenv.NATS
	Relay       *relay.Relay
	Sinks       map[string]sinks.Sink
	teardown    []func()
}

// Start leaves whatever it did start for Close, also when it fails.
func (s *Stage) Start(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "Starting Postgres (downloaded once if none is installed) and NATS JetStream...")
	postgres, err := testenv.StartPostgres()
	if err != nil {
		return err
	}
	s.Defer(postgres.Close)
	if s.Broker, err = testenv.StartNATS(testenv.BrokerOptions{}); err != nil {
		return err
	}
	s.Defer(s.Broker.Close)
	s.DatabaseURL = postgres.URL(testenv.Superuser, "postgres")
	if s.Pool, err = pgxpool.New(ctx, s.DatabaseURL); err != nil {
		return err
	}
	s.Defer(s.Pool.Close)
	if _, err := schema.Migrate(ctx, s.Pool, schema.Default); err != nil {
		return err
	}
	sink, err := nats.New(nats.Config{Hosts: s.Broker.Hosts(), CreateStreams: true})
	if err != nil {
		return err
	}
	s.Sinks = map[string]sinks.Sink{"events": sink}
	if s.Relay, err = relay.New(relay.Config{DatabaseURL: s.DatabaseURL, Sinks: s.Sinks}); err != nil {
		return err
	}
	s.Go(ctx, func(ctx context.Context) {
		defer sink.Close()
		if err := s.Relay.Run(ctx); err != nil {
			fmt.Fprintln(out, "The relay failed:", err)
		}
	})
	return nil
}

// Defer adds a step to Close.
func (s *Stage) Defer(undo func()) { s.teardown = append(s.teardown, undo) }

// Go runs work in the background until stop, or until Close.
func (s *Stage) Go(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	s.Defer(stop)
	return stop
}

// Await polls a query until it returns true.
func Await(ctx context.Context, pool *pgxpool.Pool, what, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for reached := false; !reached; time.Sleep(25 * time.Millisecond) {
		if err := pool.QueryRow(ctx, query, args...).Scan(&reached); err != nil {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
	return nil
}

// Close undoes everything, the latest first.
func (s *Stage) Close() {
	for _, undo := range slices.Backward(s.teardown) {
		undo()
	}
}
