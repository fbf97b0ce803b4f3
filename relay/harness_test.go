package relay_test

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// world is an outbox, a JetStream server, and a topic that refuses payloads past 10,000 bytes.
type world struct {
	*testkit.Database
	t      *testing.T
	broker *testenv.NATS
	topic  string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldOf(t, testkit.NewOutbox(t), testkit.NATS(t))
}

func worldOf(t *testing.T, db *testkit.Database, broker *testenv.NATS) *world {
	return &world{db, t, broker, testkit.NewTopic(t, broker, testenv.Topic{MaxMessageBytes: 10_000})}
}

func ownNATS(t *testing.T) *testenv.NATS {
	return testkit.Own(testenv.StartNATS(testenv.BrokerOptions{}))(t)
}

func natsSink(t *testing.T, hosts ...string) sinks.Sink {
	return testkit.Sink(nats.New(nats.Config{Hosts: hosts}))(t)
}

func (w *world) sink() sinks.Sink { return natsSink(w.t, w.broker.Hosts()...) }

func only(sink sinks.Sink) relay.Config {
	return relay.Config{Sinks: map[string]sinks.Sink{"events": sink}}
}

// running is a relay that stops with the test.
type running struct {
	*relay.Relay
	logs *observer.ObservedLogs
	stop func()
}

func (w *world) start(config relay.Config) running {
	w.t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	config.Logger, config.DatabaseURL = zap.New(core), cmp.Or(config.DatabaseURL, w.URL(testkit.RelayRole))
	if config.Sinks == nil {
		config.Sinks = only(w.sink()).Sinks
	}
	engine, err := relay.New(config)
	require.NoError(w.t, err)
	w.t.Cleanup(func() {
		if w.t.Failed() {
			for _, line := range logs.All()[:min(logs.Len(), 20)] {
				w.t.Log(line.Message, line.ContextMap())
			}
		}
	})
	stop := testkit.Background(w.t, func(ctx context.Context) { assert.NoError(w.t, engine.Run(ctx)) })
	return running{engine, logs, stop}
}

func (w *world) awaitLog(r running, snippet string) {
	w.t.Helper()
	testkit.Await(w.t, true, func() bool { return r.logs.FilterMessageSnippet(snippet).Len() > 0 })
}

// enqueue commits payloads under one key of the world's topic, and returns their ids.
func (w *world) enqueue(key string, payloads ...string) []string {
	w.t.Helper()
	return enqueueOn(w.t, w.App, w.topic, key, payloads...)
}

func enqueueOn(t *testing.T, db testkit.Queryable, topic, key string, payloads ...string) []string {
	t.Helper()
	return testkit.Column[string](t, db, `SELECT outbox.enqueue($1, nullif($2, ''), p) FROM unnest($3::text[]) p`, topic, key, payloads)
}

// enqueueNumbers commits the payloads 1 to count, dealt to keys in turn.
func (w *world) enqueueNumbers(topic string, count, keys int) {
	w.t.Helper()
	w.Exec(`SELECT count(outbox.enqueue($1, 'key ' || n % $3, n::text)) FROM generate_series(1, $2::integer) n`, topic, count, keys)
}

func (w *world) payloads() []string { return testkit.Payloads(w.t, w.broker, w.topic) }

// requireNumbers expects count payloads, rising for each key.
func (w *world) requireNumbers(topic string, count int) {
	w.t.Helper()
	records, latest := testkit.Read(w.t, w.broker, topic), map[string]int{}
	require.Len(w.t, records, count)
	for _, record := range records {
		n, err := strconv.Atoi(string(record.Payload))
		require.NoError(w.t, err)
		require.Greater(w.t, n, latest[string(record.Key)])
		latest[string(record.Key)] = n
	}
}

type messageStatus struct {
	Status    string
	Attempts  int
	LastError string `json:"last_error"`
	BlockedBy string `json:"blocked_by"`
}

func (w *world) status(id string) messageStatus {
	w.t.Helper()
	return testkit.Value[messageStatus](w.t, w.App, `SELECT to_jsonb(s) - 'payload' FROM outbox.message_status s WHERE id = $1`, id)
}

// tampered puts a fault in front of a real sink.
type tampered struct {
	sinks.Sink
	publish func(ctx context.Context, messages []sinks.Message) []sinks.Result
}

func (s tampered) Publish(ctx context.Context, messages []sinks.Message) []sinks.Result {
	return s.publish(ctx, messages)
}

// watched calls before ahead of each publish.
func watched(sink sinks.Sink, before func(context.Context, []sinks.Message)) sinks.Sink {
	return tampered{sink, func(ctx context.Context, messages []sinks.Message) []sinks.Result {
		before(ctx, messages)
		return sink.Publish(ctx, messages)
	}}
}

// failing gives one payload a Retry for as long as broken is set.
func failing(sink sinks.Sink, payload string, broken *atomic.Bool) sinks.Sink {
	return tampered{sink, func(ctx context.Context, messages []sinks.Message) []sinks.Result {
		results, stopped := make([]sinks.Result, len(messages)), map[string]bool{}
		for i, message := range messages {
			if key := string(message.Key); string(message.Payload) == payload && broken.Load() {
				results[i], stopped[key] = sinks.Result{Outcome: sinks.Retry, Err: errors.New("injected\x00 \xff")}, true
			} else if !stopped[key] {
				results[i] = sink.Publish(ctx, messages[i:i+1])[0]
				stopped[key] = results[i].Outcome != sinks.Acked
			}
		}
		return results
	}}
}
