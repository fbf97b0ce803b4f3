package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtrace"
)

func TestATraceReachesTheConsumerAndGainsAPublishSpan(t *testing.T) {
	exports := make(chan *collector.ExportTraceServiceRequest, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var export collector.ExportTraceServiceRequest
		assert.NoError(t, proto.Unmarshal(body, &export))
		exports <- &export
	}))
	defer receiver.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.URL)
	broker := testkit.NATS(t)
	w := &world{testkit.NewOutbox(t), t, broker, testkit.NewTopic(t, broker, testenv.Topic{})}

	luggage, err := baggage.Parse("tenant=acme")
	require.NoError(t, err)
	ctx, request := sdktrace.NewTracerProvider().Tracer("shop").Start(baggage.ContextWithBaggage(t.Context(), luggage), "request")
	require.NoError(t, pgx.BeginFunc(ctx, w.App, func(tx pgx.Tx) error {
		_, err := outbox.Enqueue(ctx, tx, outboxtrace.Inject(ctx, outbox.Message{Topic: w.topic, Key: "key"})...)
		return err
	}))
	w.enqueue("key", "not traced")
	relay := w.run()
	w.AwaitStatuses(testkit.Statuses{"SENT": 2})
	relay.Stop(syscall.SIGTERM)

	consumer := outboxtrace.Extract(t.Context(), testkit.Read(t, broker, w.topic)[0].Headers)
	require.Equal(t, request.SpanContext().WithRemote(true), trace.SpanContextFromContext(consumer))
	require.Equal(t, "acme", baggage.FromContext(consumer).Member("tenant").Value())
	require.Len(t, exports, 1)
	spans := (<-exports).ResourceSpans[0].ScopeSpans[0].Spans
	require.Len(t, spans, 1)
	require.Equal(t, "publish "+w.topic, spans[0].Name)
	require.Equal(t, request.SpanContext().SpanID(), trace.SpanID(spans[0].ParentSpanId))
}
