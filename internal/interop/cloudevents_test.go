package interop

import (
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

// bindings has each broker's prefix and content type header, from the protocol bindings' texts.
var bindings = map[string][2]string{"kafka": {"ce_", "content-type"}, "nats": {"ce-", "ce-datacontenttype"}, "rocketmq": {"CE_", "CE_contenttype"}}

// decode uses the SDK's mapping from prefixed headers, as its protocol packages do.
func decode(t *testing.T, scheme string, record testenv.Record) event.Event {
	prefix, contentType := bindings[scheme][0], bindings[scheme][1]
	version := spec.WithPrefix(prefix).Version(record.Headers[prefix+"specversion"])
	require.NotNil(t, version, record.Headers)
	decoded := event.Event{Context: version.NewContext(), DataEncoded: record.Payload}
	for name, value := range record.Headers {
		if name == contentType {
			decoded.SetDataContentType(value)
		} else if strings.HasPrefix(name, prefix) {
			require.NoError(t, version.SetAttribute(decoded.Context, name, value))
		}
	}
	require.NoError(t, decoded.Validate())
	require.Equal(t, event.CloudEventsVersionV1, decoded.SpecVersion())
	return decoded
}

func TestTheSDKDecodesCloudEvents(t *testing.T) {
	t.Parallel()
	testkit.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := testkit.NewOutbox(t)
		topic := relayTo(t, db, broker, "cloudevents: {source: /shop/orders, content_type: application/json}")
		id := testkit.Value[string](t, db.App, `SELECT outbox.enqueue('orders.paid', 'k', '{"total": 100}')`)
		db.Exec(`SELECT outbox.enqueue('orders.paid', 'k', 'text', '{"ce_type": "com.example.noted", "CE-Subject": "order 42", "ce_tenant": "acme",
			"ce_specversion": "0.3", "ce_source": "", "Content-Type": "text/plain", "plain": "kept"}')`)
		db.AwaitStatuses(testkit.Statuses{"SENT": 2})
		records := testkit.Read(t, broker, topic)
		require.Len(t, records, 2)

		plain := decode(t, broker.Scheme(), records[0])
		require.Equal(t, []string{id, "/shop/orders", "orders.paid", "application/json"}, []string{plain.ID(), plain.Source(), plain.Type(), plain.DataContentType()})
		require.WithinDuration(t, testkit.Value[time.Time](t, db.App, `SELECT created_at FROM outbox.message WHERE id = $1`, id), plain.Time(), 0)
		var data struct{ Total int }
		require.NoError(t, plain.DataAs(&data))
		require.Equal(t, 100, data.Total)

		own := decode(t, broker.Scheme(), records[1])
		require.Equal(t, []string{"com.example.noted", "order 42", "/shop/orders", "text/plain"}, []string{own.Type(), own.Subject(), own.Source(), own.DataContentType()})
		require.EqualValues(t, "acme", own.Extensions()["tenant"])
		require.Equal(t, "kept", records[1].Headers["plain"])
	})
}
