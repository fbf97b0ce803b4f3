package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
)

// Each payload begins with its number, in this many digits.
const numberDigits = 12

// workload is a numbered series of messages, dealt to keys in turn.
type workload struct{ messages, payloadBytes, keys int }

func (w workload) key(n int) string { return "key-" + strconv.Itoa(n%w.keys) }

// payload is random past its number, so that nothing gains by compressing it.
func (w workload) payload(n int) []byte {
	payload := make([]byte, w.payloadBytes)
	rand.Read(payload)
	copy(payload, fmt.Sprintf("%0*d", numberDigits, n))
	return payload
}

// enqueue installs an outbox and commits the whole workload to it.
func (w workload) enqueue(ctx context.Context, url, topic string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := schema.Migrate(ctx, conn, schema.Default); err != nil {
		return err
	}
	perTransaction := max(1, min(1000, 8<<20/w.payloadBytes))
	for first := 0; first < w.messages; first += perTransaction {
		var messages []outbox.Message
		for n := first; n < min(first+perTransaction, w.messages); n++ {
			messages = append(messages, outbox.Message{Topic: topic, Key: w.key(n), Payload: w.payload(n)})
		}
		if err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, err := outbox.Enqueue(ctx, tx, messages...)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// verify checks that first copies of all messages arrived, in order per key.
func (w workload) verify(records []testenv.Record) error {
	next, arrived := make([]int, w.keys), 0
	for _, record := range records {
		n, err := strconv.Atoi(string(record.Payload[:numberDigits]))
		switch position := n / w.keys; {
		case err != nil || len(record.Payload) != w.payloadBytes || string(record.Key) != w.key(n):
			return fmt.Errorf("a message of key %q arrived damaged", record.Key)
		case position > next[n%w.keys]:
			return fmt.Errorf("message %d overtook an earlier one of its key", n)
		case position == next[n%w.keys]:
			next[n%w.keys]++
			arrived++
		}
	}
	if arrived != w.messages {
		return fmt.Errorf("%d of %d messages arrived", arrived, w.messages)
	}
	return nil
}
