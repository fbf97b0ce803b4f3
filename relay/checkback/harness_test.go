package checkback_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/relay/checkback"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const group = "orders"

// world is an outbox with two relays that publish to JetStream.
type world struct {
	*testkit.Database
	t        *testing.T
	producer *outbox.Producer
	topic    string
	logs     *observer.ObservedLogs
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	db, broker := testkit.NewOutbox(t), testkit.NATS(t)
	core, logs := observer.New(zap.InfoLevel)
	w := &world{db, t, outbox.NewProducer(db.App, group), testkit.NewTopic(t, broker, testenv.Topic{}), logs}
	sink := testkit.Sink(nats.New(nats.Config{Hosts: broker.Hosts()}))(t)
	for range 2 {
		engine, err := relay.New(relay.Config{DatabaseURL: db.URL(testkit.RelayRole), Sinks: map[string]sinks.Sink{"s": sink}, Logger: zap.New(core)})
		require.NoError(t, err)
		testkit.Background(t, func(ctx context.Context) { assert.NoError(t, engine.Run(ctx)) })
	}
	return w
}

// check starts two services, one in each role.
func (w *world) check(settings checkback.Group) {
	w.checkAs(testkit.RelayRole, settings)
	w.checkAs(testkit.AppRole, settings)
}

// checkAs starts a service whose timers are short unless given.
func (w *world) checkAs(role string, settings checkback.Group) {
	settings.FirstAfter = cmp.Or(settings.FirstAfter, time.Millisecond)
	settings.Interval = cmp.Or(settings.Interval, 200*time.Millisecond)
	service, err := checkback.New(checkback.Config{Pool: testkit.Pool(w.t, w.URL(role)), Groups: map[string]checkback.Group{group: settings}})
	require.NoError(w.t, err)
	testkit.Background(w.t, service.Run)
}

func (w *world) transactionLog(db *testkit.Database) checkback.Checker {
	checker, err := checkback.TransactionLog(testkit.Pool(w.t, db.URL(testkit.RelayRole)), "")
	require.NoError(w.t, err)
	return checker
}

func always(decision outbox.Decision) checkback.Checker {
	return func(context.Context, checkback.Transaction) (outbox.Decision, error) { return decision, nil }
}

// prepare stores one message for each transaction, whose payload is the id.
func (w *world) prepare(ids ...string) {
	w.Exec(`SELECT count(outbox.half_prepare($1, id, $2, 'key', id)) FROM unnest($3::text[]) id`, group, w.topic, ids)
}

func (w *world) arrived() []string { return testkit.Payloads(w.t, testkit.NATS(w.t), w.topic) }

func (w *world) timeline(id string) []string {
	return testkit.Column[string](w.t, w.App, `SELECT step || coalesce(' ' || detail, '') FROM outbox.half_timeline($1, $2)`, group, id)
}

// await waits until a condition on the transaction's row of half_status holds.
func (w *world) await(id, condition string) {
	w.t.Helper()
	testkit.Await(w.t, true, func() bool {
		return testkit.Value[bool](w.t, w.App, `SELECT (`+condition+`) IS TRUE FROM outbox.half_status WHERE transaction_id = $1`, id)
	})
}
