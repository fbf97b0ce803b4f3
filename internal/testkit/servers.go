// Package testkit gives tests real servers, each started at its first use and shared by the
// package's tests.
package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
)

var (
	closersMutex sync.Mutex
	closers      []func()
	leftOut      sync.Map
)

// Main runs a package's tests and then stops the shared servers. Call it from TestMain.
func Main(m *testing.M) {
	m.Run()
	for _, closeServer := range slices.Backward(closers) {
		closeServer()
	}
}

func shared[S interface{ Close() }](start func() (S, error)) func(testing.TB) S {
	once := sync.OnceValues(func() (S, error) {
		server, err := start()
		if err == nil {
			closersMutex.Lock()
			defer closersMutex.Unlock()
			closers = append(closers, server.Close)
		}
		return server, err
	})
	return func(t testing.TB) S {
		t.Helper()
		server, err := once()
		require.NoError(t, err)
		return server
	}
}

// Own ties a server that was just started to one test: Own(start())(t).
func Own[S interface{ Close() }](server S, err error) func(testing.TB) S {
	return func(t testing.TB) S {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(server.Close)
		return server
	}
}

var (
	// Postgres is the package's shared server.
	Postgres = shared(func() (*testenv.Postgres, error) {
		return testenv.StartPostgres("max_connections=400", "max_prepared_transactions=50", "fsync=off")
	})
	// NATS is the package's shared JetStream server.
	NATS = shared(func() (*testenv.NATS, error) { return testenv.StartNATS(testenv.BrokerOptions{}) })

	kafka    = shared(func() (*testenv.Kafka, error) { return testenv.StartKafka(testenv.BrokerOptions{}) })
	rocketMQ = shared(func() (*testenv.RocketMQ, error) { return testenv.StartRocketMQ(testenv.BrokerOptions{}) })
)

// Kafka is the package's shared broker.
func Kafka(t testing.TB) *testenv.Kafka {
	t.Helper()
	Needs(t, "Kafka")
	return kafka(t)
}

// RocketMQ is the package's shared broker.
func RocketMQ(t testing.TB) *testenv.RocketMQ {
	t.Helper()
	Needs(t, "RocketMQ")
	return rocketMQ(t)
}

// EachBroker runs a subtest against each of the three shared brokers.
func EachBroker(t *testing.T, test func(*testing.T, testenv.Broker)) {
	t.Run("NATS", func(t *testing.T) { test(t, NATS(t)) })
	t.Run("Kafka", func(t *testing.T) { test(t, Kafka(t)) })
	t.Run("RocketMQ", func(t *testing.T) { test(t, RocketMQ(t)) })
}

// Needs marks a test as needing a service that Go alone cannot provide. Plain "go test" leaves
// it out and says so. Under "make test" and in CI it runs, and fails if the service is missing.
func Needs(t testing.TB, service string) {
	t.Helper()
	if os.Getenv("TEST_SERVICES") != "" {
		return
	}
	notice := fmt.Sprintf(`left out the tests that need %s; "make test" runs them`, service)
	if _, said := leftOut.LoadOrStore(service, true); !said && !testing.Verbose() {
		tellUser(notice)
	}
	t.Skip(notice)
}

// tellUser writes to the go command's own stderr, since it hides the output of tests that pass.
func tellUser(notice string) {
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		// In a regular file the go command would write over the notice.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			continue
		}
		if out, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			fmt.Fprintf(out, "note\t%s: %s\n", packageName(), notice)
			out.Close()
			return
		}
	}
}

func packageName() string { return strings.TrimSuffix(filepath.Base(os.Args[0]), ".test") }
