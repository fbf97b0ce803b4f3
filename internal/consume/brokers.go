package consume

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/segmentio/kafka-go"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// redelivery is how long a dead consumer keeps its messages. Kafka allows no less.
const redelivery = 6 * time.Second

func (s Subscription) kafka(ctx context.Context, hosts []string) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: hosts, Topic: s.Topic, GroupID: s.Group, CommitInterval: time.Second, MaxWait: time.Second,
		SessionTimeout: redelivery, HeartbeatInterval: time.Second, JoinGroupBackoff: 200 * time.Millisecond,
		// A new cluster has no group coordinator at first, and the topic may come later.
		MaxAttempts: 100, WatchPartitionChanges: true,
	})
	defer reader.Close()
	for {
		message, err := reader.FetchMessage(ctx)
		if err != nil {
			return err
		}
		delivery := Delivery{Payload: message.Value}
		for _, header := range message.Headers {
			if header.Key == sinks.HeaderID {
				delivery.ID = string(header.Value)
			}
		}
		if !s.deliver(ctx, delivery) {
			return nil
		}
		if err := reader.CommitMessages(ctx, message); err != nil {
			return err
		}
	}
}

func (s Subscription) nats(ctx context.Context, hosts []string) error {
	conn, err := nats.Connect(strings.Join(hosts, ","))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	stream, err := js.StreamNameBySubject(ctx, s.Topic)
	if err != nil {
		return err
	}
	durable, err := js.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: s.Group, FilterSubject: s.Topic, AckWait: redelivery})
	if err != nil {
		return err
	}
	messages, err := durable.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for {
		message, err := messages.Next(jetstream.NextContext(ctx))
		if err == nil && s.deliver(ctx, Delivery{message.Headers().Get(sinks.HeaderID), message.Data()}) {
			err = message.Ack()
		}
		if err != nil {
			return err
		}
	}
}

func (s Subscription) rocketMQ(ctx context.Context, hosts []string) error {
	rlog.SetLogLevel("fatal")
	push, err := consumer.NewPushConsumer(consumer.WithNsResolver(primitive.NewPassthroughResolver(hosts)), consumer.WithGroupName(s.Group),
		consumer.WithInstance(rand.Text()), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	if err != nil {
		return err
	}
	err = push.Subscribe(s.Topic, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range messages {
			if !s.deliver(ctx, Delivery{message.GetProperty(sinks.HeaderID), message.Body}) {
				return consumer.ConsumeRetryLater, nil
			}
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return err
	}
	if err := push.Start(); err != nil {
		return err
	}
	<-ctx.Done()
	return push.Shutdown()
}
