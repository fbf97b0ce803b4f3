package chaos

import (
	"context"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/history"
	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
	"github.com/outboxrelay/outbox-relay/sinks/sinktest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// writeCalmly commits at least count messages, and waits until every row is SENT.
func writeCalmly(t *testing.T, db *testkit.Database, topic string, count int64) {
	installApplication(db)
	application := &writers{url: func() string { return db.URL(testkit.AppRole) }, topics: []string{topic}, pause: time.Millisecond}
	stop := application.start(*seed)
	defer stop()
	testkit.Await(t, true, func() bool { return application.committed.Load() >= count })
	stop()
	db.AwaitStatuses(testkit.Statuses{"SENT": testkit.Value[int](t, db.Owner, `SELECT count(*) FROM ledger`)})
}

func TestThreeRelaysAndSixteenWriters(t *testing.T) {
	testkit.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db, topic := testkit.NewOutbox(t), testkit.NewTopic(t, broker, testenv.Topic{})
		var relays []*testenv.Process
		for range 3 {
			relays = append(relays, testkit.StartSidecar(t, "run", "--database-url", db.URL(testkit.RelayRole), "--sink", testenv.SinkURL(broker)))
		}
		writeCalmly(t, db, topic, 10_000)
		report := judge(t, db.Owner, broker, topic)
		require.True(t, report.Clean(), report)
		require.Positive(t, testkit.Value[int](t, db.Owner, `
			SELECT count(*) FROM (SELECT id::text < lag(id::text) OVER (PARTITION BY key ORDER BY position) AS inverted FROM ledger WHERE key <> '') l
			WHERE inverted`), "the test proves nothing unless insert order differed from commit order")
		for _, process := range relays {
			process.Stop(syscall.SIGTERM)
			require.Zero(t, process.ExitCode(), process.Log())
		}
	})
}

// sabotaged is a relay's sink with a deliberate bug.
type sabotaged struct {
	sinks.Sink
	change func([]sinks.Message) []sinks.Message
}

func (s sabotaged) Publish(ctx context.Context, messages []sinks.Message) []sinks.Result {
	s.Sink.Publish(ctx, s.change(slices.Clone(messages)))
	return slices.Repeat([]sinks.Result{{Outcome: sinks.Acked}}, len(messages))
}

func TestTheCheckerCatchesABrokenRelay(t *testing.T) {
	for name, bug := range map[string]struct {
		change func([]sinks.Message) []sinks.Message
		count  func(*history.Report) *int
	}{
		"lost": {
			func(m []sinks.Message) []sinks.Message { return m[1:] },
			func(r *history.Report) *int { return &r.Lost },
		},
		"phantom": {
			func(m []sinks.Message) []sinks.Message { return append(m, sinktest.NewMessage(m[0].Topic, "k", "p")) },
			func(r *history.Report) *int { return &r.Phantom },
		},
		"out of order": {
			func(m []sinks.Message) []sinks.Message { slices.Reverse(m); return m },
			func(r *history.Report) *int { return &r.OutOfOrder },
		},
		"duplicate": {
			func(m []sinks.Message) []sinks.Message {
				m = append(m, m[0])
				m[0].DeliveryID += "again"
				return m
			},
			func(r *history.Report) *int { return &r.Duplicate },
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, broker := testkit.NewOutbox(t), testkit.NATS(t)
			topic, sink := testkit.NewTopic(t, broker, testenv.Topic{}), testkit.Sink(nats.New(nats.Config{Hosts: broker.Hosts()}))(t)
			engine, err := relay.New(relay.Config{DatabaseURL: db.URL(testkit.RelayRole), Sinks: map[string]sinks.Sink{"s": sabotaged{sink, bug.change}}})
			require.NoError(t, err)
			testkit.Background(t, func(ctx context.Context) { assert.NoError(t, engine.Run(ctx)) })
			writeCalmly(t, db, topic, 300)

			report := judge(t, db.Owner, broker, topic)
			require.Positive(t, *bug.count(&report), report)
			*bug.count(&report) = 0
			require.Equal(t, history.Report{Committed: report.Committed}, report, "nothing else may be counted")
		})
	}
}
