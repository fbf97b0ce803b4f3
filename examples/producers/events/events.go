// Package events has what the three Go producers send.
package events

import (
	"fmt"

	"github.com/outboxrelay/outbox-relay/outbox"
)

// OrderPlaced is an order's JSON and its binary receipt. They share a key, so they keep their order.
func OrderPlaced(orderID int64) []outbox.Message {
	key, receipt := fmt.Sprint("order-", orderID), make([]byte, 256)
	for i := range receipt {
		receipt[i] = byte(i)
	}
	return []outbox.Message{
		{Topic: "orders", Key: key, Payload: []byte(`{"note":"say \"grüezi\" to C:\\temp"}`), Headers: map[string]string{"content-type": "application/json"}},
		{Topic: "orders", Key: key, Payload: receipt},
	}
}
