package outboxtrace_test

import (
	"context"
	"fmt"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtrace"
)

// A consumer passes its message's trace on to the messages that it enqueues.
func Example() {
	ctx := outboxtrace.Extract(context.Background(), map[string]string{"traceparent": "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"})
	messages := outboxtrace.Inject(ctx, outbox.Message{Topic: "shipments"})
	fmt.Println(messages[0].Headers["traceparent"])
	// Output: 00-0123456789abcdef0123456789abcdef-0123456789abcdef-01
}
