package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
)

// stage is a Postgres with an outbox, a JetStream server, and a relay between them.
type stage struct {
	pool     *pgxpool.Pool
	broker   *testenv.NATS
	teardown []func()
}

// start leaves whatever it did start for close, also when it fails.
func (s *stage) start(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "Starting Postgres (downloaded once if none is installed) and NATS JetStream...")
	postgres, err := testenv.StartPostgres()
	if err != nil {
		return err
	}
	s.teardown = append(s.teardown, postgres.Close)
	if s.broker, err = testenv.StartNATS(testenv.BrokerOptions{}); err != nil {
		return err
	}
	s.teardown = append(s.teardown, s.broker.Close)
	url := postgres.URL(testenv.Superuser, "postgres")
	if s.pool, err = pgxpool.New(ctx, url); err != nil {
		return err
	}
	s.teardown = append(s.teardown, s.pool.Close)
	if _, err := schema.Migrate(ctx, s.pool, schema.Default); err != nil {
		return err
	}
	sink, err := nats.New(nats.Config{Hosts: s.broker.Hosts(), CreateStreams: true})
	if err != nil {
		return err
	}
	engine, err := relay.New(relay.Config{DatabaseURL: url, Sinks: map[string]sinks.Sink{"events": sink}})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer sink.Close()
		if err := engine.Run(ctx); err != nil {
			fmt.Fprintln(out, "The relay failed:", err)
		}
	}()
	s.teardown = append(s.teardown, func() { stop(); <-stopped })
	return nil
}

func (s *stage) close() {
	for _, undo := range slices.Backward(s.teardown) {
		undo()
	}
}
