package testkit

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// NewTopic creates a topic with a unique name, and returns the name.
func NewTopic(t testing.TB, broker testenv.Broker, topic testenv.Topic) string {
	t.Helper()
	topic.Name = UniqueName("topic")
	require.NoError(t, broker.CreateTopic(t.Context(), topic))
	return topic.Name
}

// Read returns all that a topic holds.
func Read(t testing.TB, broker testenv.Broker, topic string) []testenv.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*Patience)
	defer cancel()
	records, err := broker.Read(ctx, topic)
	require.NoError(t, err)
	return records
}

// Payloads returns the bodies that a topic holds.
func Payloads(t testing.TB, broker testenv.Broker, topic string) (payloads []string) {
	t.Helper()
	for _, record := range Read(t, broker, topic) {
		payloads = append(payloads, string(record.Payload))
	}
	return payloads
}

// Certificates returns a fresh certificate that is removed with the test.
func Certificates(t testing.TB) *testenv.Certificates {
	t.Helper()
	certificates, err := testenv.NewCertificates(t.TempDir())
	require.NoError(t, err)
	return certificates
}

// Sink ties a sink that was just made to one test: Sink(kafka.New(config))(t).
func Sink(sink sinks.Sink, err error) func(testing.TB) sinks.Sink {
	return func(t testing.TB) sinks.Sink {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, sink.Close()) })
		return sink
	}
}
