package sinktest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// patience bounds every wait. It is no measure of speed.
const patience = 90 * time.Second

// session is one check, with a sink and a topic of its own.
type session struct {
	*testing.T
	broker Broker
	sink   sinks.Sink
	topic  string
}

const warmUpKey = "sinktest warm-up"

func uniqueTopic() string { return "sinktest_" + rand.Text() }

func (s *session) open(hosts []string) {
	sink := s.broker.Open(s.T, hosts)
	s.Cleanup(func() { _ = sink.Close() })
	s.sink = sink
}

// NewMessage returns a message with fresh ids.
func NewMessage(topic, key, payload string) sinks.Message {
	var random [16]byte
	rand.Read(random[:])
	id := fmt.Sprintf("%x-%x-%x-%x-%x", random[:4], random[4:6], random[6:8], random[8:10], random[10:])
	return sinks.Message{ID: id, DeliveryID: id + ".1", Topic: topic, Key: []byte(key), Payload: []byte(payload)}
}

func (s *session) message(key, payload string) sinks.Message {
	return NewMessage(s.topic, key, payload)
}

// with returns a changed message that has a key of its own.
func (s *session) with(change func(*sinks.Message)) sinks.Message {
	message := s.message(rand.Text(), "payload")
	change(&message)
	return message
}

func (s *session) publish(messages ...sinks.Message) []sinks.Result {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	return s.sink.Publish(ctx, messages)
}

// Deliver publishes as a relay would, waiting out outages until every message is acknowledged.
func Deliver(t *testing.T, sink sinks.Sink, messages ...sinks.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for len(messages) > 0 {
		var left []sinks.Message
		for i, result := range sink.Publish(ctx, messages) {
			if result.Outcome == sinks.Acked {
				continue
			}
			if result.Outcome == sinks.Rejected || result.Outcome == sinks.Retry || ctx.Err() != nil {
				t.Fatalf("got %v: %v", result.Outcome, result.Err)
			}
			left = append(left, messages[i])
		}
		if messages = left; len(left) > 0 {
			_ = sink.Ping(ctx) // as the relay does; the next Publish shows the effect
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (s *session) deliver(messages ...sinks.Message) {
	s.Helper()
	Deliver(s.T, s.sink, messages...)
}

// publishOnceUp first waits until a new topic takes messages on all its partitions.
func (s *session) publishOnceUp(messages ...sinks.Message) []sinks.Result {
	s.Helper()
	var warmUps []sinks.Message
	for n := range 50 {
		warmUps = append(warmUps, s.message(fmt.Sprint(warmUpKey, n), "p"))
	}
	s.deliver(warmUps...)
	results := s.publish(messages...)
	if len(results) != len(messages) {
		s.Fatalf("got %d results for %d messages", len(results), len(messages))
	}
	return results
}

func (s *session) requireOutcome(result sinks.Result, want ...sinks.Outcome) {
	s.Helper()
	if !slices.Contains(want, result.Outcome) {
		s.Fatalf("got %v (%v), want %v", result.Outcome, result.Err, want)
	}
	if failed := result.Outcome != sinks.Acked && result.Outcome != sinks.NotSent; failed != (result.Err != nil) {
		s.Fatalf("got %v with the error %v", result.Outcome, result.Err)
	}
}

// requireOutage expects Publish and Ping to fail by their deadline, and to blame no message.
func (s *session) requireOutage(timeout time.Duration, messages ...sinks.Message) {
	s.Helper()
	var results []sinks.Result
	s.byDeadline(timeout, func(ctx context.Context) { results = s.sink.Publish(ctx, messages) })
	for _, result := range results {
		s.requireOutcome(result, sinks.SinkUnavailable, sinks.TopicUnavailable)
	}
	var err error
	s.byDeadline(timeout, func(ctx context.Context) { err = s.sink.Ping(ctx) })
	if err == nil {
		s.Fatal("Ping passed")
	}
}

func (s *session) byDeadline(timeout time.Duration, call func(context.Context)) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), timeout)
	defer cancel()
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		call(ctx)
	}()
	select {
	case <-returned:
	case <-time.After(timeout + 5*time.Second):
		s.Fatal("the call outlived its context")
	}
}

// requireStored expects first copies of exactly these messages, intact and in order per key.
func (s *session) requireStored(topic string, want ...sinks.Message) {
	s.Helper()
	position := map[string]int{}
	for i, message := range want {
		position[message.ID] = i
	}
	seen, latest := map[string]bool{}, map[string]int{}
	for _, got := range s.broker.Read(s.T, topic) {
		if bytes.HasPrefix(got.Key, []byte(warmUpKey)) || seen[got.ID] {
			continue
		}
		i, expected := position[got.ID]
		if !expected {
			s.Fatalf("the broker holds %q, which was not acknowledged", got.ID)
		}
		seen[got.ID] = true
		s.requireIntact(got, want[i])
		if got.Key != nil && i < latest[string(got.Key)] {
			s.Fatalf("key %q: message %d arrived after %d", got.Key, i, latest[string(got.Key)])
		}
		latest[string(got.Key)] = i
	}
	if len(seen) != len(want) {
		s.Fatalf("the broker holds %d of %d acknowledged messages", len(seen), len(want))
	}
}

func (s *session) requireIntact(got, want sinks.Message) {
	s.Helper()
	same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	if !same(got.Key, want.Key) || !same(got.Payload, want.Payload) {
		s.Fatalf("got key %#v and payload %#.40v, want %#v and %#.40v", got.Key, got.Payload, want.Key, want.Payload)
	}
	for _, header := range want.Headers {
		if !slices.Contains(got.Headers, header) {
			s.Fatalf("got headers %q, want %q among them", got.Headers, header)
		}
	}
}
