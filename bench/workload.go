package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// Each payload begins with its number, in this many digits.
const numberDigits = 12

// workload is a numbered series of messages, dealt to keys in turn.
type workload struct {
	messages, payloadBytes int
	// keys is 0 for messages without one. Each key keeps to one topic.
	keys, topics, headers int
}

func usual(messages int) workload {
	return workload{messages: messages, payloadBytes: 256, keys: 10_000, topics: 1}
}

func (w workload) key(n int) string {
	if w.keys == 0 {
		return ""
	}
	return "key-" + strconv.Itoa(n%w.keys)
}

// message is random past its number, so that nothing gains by compressing it.
func (w workload) message(n int) outbox.Message {
	message := outbox.Message{Topic: "bench." + strconv.Itoa(n%w.topics), Key: w.key(n), Payload: make([]byte, w.payloadBytes)}
	rand.Read(message.Payload)
	copy(message.Payload, fmt.Sprintf("%0*d", numberDigits, n))
	message.Headers = make(map[string]string, w.headers)
	for i := range w.headers {
		message.Headers["header-"+strconv.Itoa(i)] = strconv.Itoa(1e15 + n)
	}
	return message
}

func numberOf(payload []byte) (int, error) {
	return strconv.Atoi(string(payload[:min(len(payload), numberDigits)]))
}

// fill commits the whole workload, each key's messages from one of two writers.
func (w workload) fill(ctx context.Context, s system, db *database) error {
	writers, perTransaction := 2-w.keys%2, max(1, min(1000, 8<<20/w.payloadBytes))
	group, ctx := errgroup.WithContext(ctx)
	for writer := range writers {
		group.Go(func() (err error) {
			for n := writer; n < w.messages && err == nil; {
				var messages []outbox.Message
				for ; n < w.messages && len(messages) < perTransaction; n += writers {
					messages = append(messages, w.message(n))
				}
				err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return s.enqueue(ctx, tx, messages...) })
			}
			return err
		})
	}
	return group.Wait()
}

// verify checks that all messages arrived whole and, if ordered, first copies in order per key.
func (w workload) verify(records []testenv.Record, ordered bool) error {
	arrived, count := make([]bool, w.messages), 0
	for _, record := range records {
		n, err := numberOf(record.Payload)
		switch {
		case err != nil || n >= w.messages || len(record.Payload) != w.payloadBytes || string(record.Key) != w.key(n):
			return fmt.Errorf("a message of key %q arrived damaged", record.Key)
		case ordered && w.keys > 0 && n >= w.keys && !arrived[n-w.keys]:
			return fmt.Errorf("message %d overtook an earlier one of its key", n)
		case !arrived[n]:
			arrived[n], count = true, count+1
		}
	}
	if count != w.messages {
		return fmt.Errorf("%d of %d messages arrived", count, w.messages)
	}
	return nil
}
