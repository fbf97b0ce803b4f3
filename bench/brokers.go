package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/kafka"
	"github.com/outboxrelay/outbox-relay/sinks/nats"
	"github.com/outboxrelay/outbox-relay/sinks/rocketmq"
)

func startBroker(name string) (testenv.Broker, error) {
	switch name {
	case "kafka":
		return testenv.StartKafka(testenv.BrokerOptions{})
	case "nats":
		return testenv.StartNATSProcesses(testenv.BrokerOptions{})
	case "rocketmq":
		return testenv.StartRocketMQ(testenv.BrokerOptions{})
	}
	return nil, fmt.Errorf("unknown broker %q", name)
}

func openSink(broker testenv.Broker) (sinks.Sink, error) {
	switch broker.Scheme() {
	case "kafka":
		return kafka.New(kafka.Config{Hosts: broker.Hosts()})
	case "nats":
		return nats.New(nats.Config{Hosts: broker.Hosts()})
	}
	return rocketmq.New(rocketmq.Config{Hosts: broker.Hosts()})
}

// brokerAlone publishes the workload from memory, with no database, as two relay workers would.
func brokerAlone(ctx context.Context, load workload, broker testenv.Broker, topic string) (time.Duration, error) {
	sink, err := openSink(broker)
	if err != nil {
		return 0, err
	}
	defer sink.Close()
	shares := make([][]sinks.Message, 2)
	for n := range load.messages {
		id, share := uuid.NewString(), &shares[n%load.keys%len(shares)]
		*share = append(*share, sinks.Message{
			ID: id, DeliveryID: id + "." + strconv.Itoa(1e10+n), Topic: topic, Key: []byte(load.key(n)), Payload: load.payload(n),
		})
	}
	start := time.Now()
	var workers errgroup.Group
	for _, share := range shares {
		workers.Go(func() error { return publishAll(ctx, sink, share, max(1, min(4096, 4<<20/load.payloadBytes))) })
	}
	err = workers.Wait()
	return time.Since(start), err
}

func publishAll(ctx context.Context, sink sinks.Sink, messages []sinks.Message, batchSize int) error {
	for failures := 0; len(messages) > 0; {
		batch := messages[:min(batchSize, len(messages))]
		var failure error
		for _, result := range sink.Publish(ctx, batch) {
			failure = cmp.Or(failure, result.Err)
		}
		if failure == nil {
			messages = messages[len(batch):]
		} else if failures++; failures > 20 {
			return failure
		}
	}
	return nil
}

// nullSink acknowledges everything, to measure the relay with no broker.
type nullSink struct{}

func (nullSink) Ping(context.Context) error { return nil }
func (nullSink) Destination() string        { return "null" }
func (nullSink) Close() error               { return nil }

func (nullSink) Publish(_ context.Context, messages []sinks.Message) []sinks.Result {
	results := make([]sinks.Result, len(messages))
	for i := range results {
		results[i].Outcome = sinks.Acked
	}
	return results
}
