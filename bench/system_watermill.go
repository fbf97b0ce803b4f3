package main

import (
	"context"
	"errors"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/outbox"
)

// A forwarder publishes one message at a time. Keys are dealt to several, which keeps their order.
const watermillShards = 16

var watermillSchema = sql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000}

func watermillShard(n uint32) string { return "shard" + strconv.Itoa(int(n%watermillShards)) }

func watermillSubscriber(db *database) (*sql.Subscriber, error) {
	return sql.NewSubscriber(sql.BeginnerFromPgx(db.Pool), sql.SubscriberConfig{
		SchemaAdapter: watermillSchema, OffsetsAdapter: sql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval: 10 * time.Millisecond, AckDeadline: new(time.Duration),
	}, watermill.NopLogger{})
}

var watermillForwarder = system{
	name: "Watermill", ordered: true,
	install: func(_ context.Context, db *database) error {
		subscriber, err := watermillSubscriber(db)
		for shard := uint32(0); shard < watermillShards && err == nil; shard++ {
			err = subscriber.SubscribeInitialize(watermillShard(shard))
		}
		return err
	},
	enqueue: func(_ context.Context, tx pgx.Tx, messages ...outbox.Message) error {
		publisher, err := sql.NewPublisher(sql.TxFromPgx(tx), sql.PublisherConfig{SchemaAdapter: watermillSchema}, watermill.NopLogger{})
		for i := 0; i < len(messages) && err == nil; i++ {
			event := message.NewMessage(watermill.NewUUID(), messages[i].Payload)
			event.Metadata.Set("key", messages[i].Key)
			shard := watermillShard(crc32.ChecksumIEEE([]byte(messages[i].Key)))
			err = forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: shard}).Publish(messages[i].Topic, event)
		}
		return err
	},
	start: func(ctx context.Context, db *database, to target) (*running, error) {
		config := kafka.DefaultSaramaSyncPublisherConfig()
		config.Version, config.Producer.RequiredAcks = sarama.V3_6_0_0, sarama.WaitForAll
		publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
			Brokers: to.broker.Hosts(), OverwriteSaramaConfig: config,
			Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, event *message.Message) (string, error) { return event.Metadata.Get("key"), nil }),
		}, watermill.NopLogger{})
		if err != nil {
			return nil, err
		}
		return &running{stop: background(ctx, func(ctx context.Context) error {
			var shards errgroup.Group
			for shard := range uint32(watermillShards) {
				shards.Go(func() error { return forward(ctx, db, watermillShard(shard), oneTopic{publisher, to.topic}) })
			}
			return errors.Join(shards.Wait(), publisher.Close())
		})}, nil
	},
}

func forward(ctx context.Context, db *database, shard string, publisher message.Publisher) error {
	subscriber, err := watermillSubscriber(db)
	if err != nil {
		return err
	}
	relay, err := forwarder.NewForwarder(subscriber, publisher, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: shard})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// oneTopic renames, as the other systems do by a setting.
type oneTopic struct {
	publisher message.Publisher
	topic     string
}

func (o oneTopic) Publish(_ string, messages ...*message.Message) error {
	return o.publisher.Publish(o.topic, messages...)
}

func (oneTopic) Close() error { return nil }
