// Package outboxtrace carries OpenTelemetry's trace context and baggage in a message's headers.
package outboxtrace

import (
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/propagation"

	"github.com/outboxrelay/outbox-relay/outbox"
)

// The global propagator does nothing unless a program sets it.
var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// Inject returns copies of the messages with the headers traceparent, tracestate and baggage of ctx:
//
//	outbox.Enqueue(ctx, tx, outboxtrace.Inject(ctx, message)...)
func Inject(ctx context.Context, messages ...outbox.Message) []outbox.Message {
	messages = slices.Clone(messages)
	for i := range messages {
		headers := propagation.MapCarrier{}
		maps.Copy(headers, messages[i].Headers)
		w3c.Inject(ctx, headers)
		messages[i].Headers = headers
	}
	return messages
}

// Extract gives a consumer the context that a message was enqueued in.
func Extract(ctx context.Context, headers map[string]string) context.Context {
	return w3c.Extract(ctx, propagation.MapCarrier(headers))
}
