package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// backlog is a database full of pending messages, copied afresh for each drain.
type backlog struct {
	postgres *testenv.Postgres
	sidecar  *testenv.Program
}

func newBacklog(ctx context.Context, postgres *testenv.Postgres, sidecar *testenv.Program, load workload) (backlog, error) {
	if err := postgres.Exec(ctx, "postgres", `CREATE DATABASE backlog`); err != nil {
		return backlog{}, err
	}
	return backlog{postgres, sidecar}, load.enqueue(ctx, postgres.URL(testenv.Superuser, "backlog"), "bench")
}

// drain times a relay from its start until the last message is marked.
func (b backlog) drain(ctx context.Context, start func(url string) (stop func(), err error)) (time.Duration, error) {
	for _, statement := range []string{`DROP DATABASE IF EXISTS copy (FORCE)`, `CREATE DATABASE copy TEMPLATE backlog`, `CHECKPOINT`} {
		if err := b.postgres.Exec(ctx, "postgres", statement); err != nil {
			return 0, err
		}
	}
	url := b.postgres.URL(testenv.Superuser, "copy")
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	began := time.Now()
	stop, err := start(url)
	if err != nil {
		return 0, err
	}
	defer stop()
	for drained := false; !drained; {
		time.Sleep(25 * time.Millisecond)
		if err := conn.QueryRow(ctx, `SELECT outbox.waiting_lanes() = '{}' AND NOT EXISTS (SELECT FROM outbox.hold)`).Scan(&drained); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
}

func (b backlog) drainToNothing(ctx context.Context) (time.Duration, error) {
	return b.drain(ctx, func(url string) (func(), error) {
		engine, err := relay.New(relay.Config{DatabaseURL: url, Sinks: map[string]sinks.Sink{"null": nullSink{}}})
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() {
			if err := engine.Run(ctx); err != nil {
				log.Print(err)
			}
		})
		return func() { cancel(); running.Wait() }, nil
	})
}

// drainTo runs the real sidecar with default settings, and also returns its peak memory.
func (b backlog) drainTo(ctx context.Context, broker testenv.Broker, topic string) (took time.Duration, peakMB float64, err error) {
	config := filepath.Join(filepath.Dir(b.sidecar.Path), "config.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, "routes: [{topics: [bench], rename: {to: %s}}]", topic), 0o600); err != nil {
		return 0, 0, err
	}
	took, err = b.drain(ctx, func(url string) (func(), error) {
		process, err := b.sidecar.Start("run", "--config", config, "--database-url", url, "--sink", testenv.SinkURL(broker))
		return func() {
			peakMB = peakMemoryMB(process.PID())
			process.Stop(syscall.SIGTERM)
		}, err
	})
	return took, peakMB, err
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMemoryMB is 0 where there is no /proc.
func peakMemoryMB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := peakResident.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
	return kibibytes * 1024 / 1e6
}
