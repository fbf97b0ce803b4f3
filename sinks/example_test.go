package sinks_test

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// lines is a sink that writes a line for each message.
type lines struct{ out io.Writer }

func (lines) Ping(context.Context) error { return nil }
func (lines) Destination() string        { return "lines://" }
func (lines) Close() error               { return nil }

// Publish stops at the first failure, so that nothing overtakes it. The rest stay NotSent.
func (l lines) Publish(_ context.Context, messages []sinks.Message) []sinks.Result {
	results := make([]sinks.Result, len(messages))
	for i, message := range messages {
		if _, err := fmt.Fprintf(l.out, "%q %q %q\n", message.Topic, message.Key, message.Payload); err != nil {
			results[i] = sinks.Result{Outcome: sinks.SinkUnavailable, Err: err}
			break
		}
		results[i].Outcome = sinks.Acked
	}
	return results
}

func ExampleSink() {
	var sink sinks.Sink = lines{os.Stdout}
	results := sink.Publish(context.Background(), []sinks.Message{{Topic: "orders", Key: []byte("order-42"), Payload: []byte("paid")}})
	fmt.Println(results[0].Outcome)
	// Output:
	// "orders" "order-42" "paid"
	// acknowledged
}
