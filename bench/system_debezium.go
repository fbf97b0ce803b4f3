package main

import (
	"context"
	"maps"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// Kafka's producer keeps order with several requests in flight only if it is idempotent.
var (
	debeziumSettings = map[string]string{
		"tombstones.on.delete": "false", "extended.headers.enabled": "false", "slot.drop.on.stop": "true",
		"value.converter": "io.debezium.converters.BinaryDataConverter",
		"max.batch.size":  "8192", "max.queue.size": "65536",
		"producer.override.acks": "all", "producer.override.enable.idempotence": "true",
	}
	forThroughput = map[string]string{"poll.interval.ms": "10", "producer.override.linger.ms": "20", "producer.override.batch.size": "524288"}
	forLatency    = map[string]string{"poll.interval.ms": "1", "producer.override.linger.ms": "0"}
)

// debezium is a Kafka Connect worker that lives through the experiment, so its JVM stays warm.
type debezium struct {
	*lab
	worker *testenv.Debezium
	tuning map[string]string
}

func (l *lab) debezium(kafka testenv.Broker, tuning map[string]string) (system, error) {
	worker, err := testenv.StartDebezium(kafka, "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC")
	if err != nil {
		return system{}, err
	}
	l.atEnd(worker.Close)
	d := &debezium{l, worker, tuning}
	return system{
		name: "Debezium", ordered: true, readsWAL: true, start: d.start,
		install: func(ctx context.Context, db *database) error {
			return db.run(ctx, `
				CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, payload bytea);
				CREATE PUBLICATION outbox FOR TABLE outbox`,
				`SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')`)
		},
		enqueue: func(ctx context.Context, tx pgx.Tx, messages ...outbox.Message) error {
			return insertEach(ctx, tx, `INSERT INTO outbox (aggregatetype, aggregateid, payload) VALUES ($1, $2, $3)`, messages)
		},
	}, nil
}

// start gives a new connector a copy of the slot, so each one reads from the beginning.
func (d *debezium) start(ctx context.Context, db *database, to target) (*running, error) {
	name := uniqueName()
	if _, err := db.Exec(ctx, `SELECT pg_copy_logical_replication_slot(current_database(), $1)`, name); err != nil {
		return nil, err
	}
	config := map[string]string{"transforms.outbox.route.topic.replacement": to.topic}
	maps.Copy(config, debeziumSettings)
	maps.Copy(config, d.tuning)
	return &running{pid: d.worker.PID(), stop: func() error { return d.worker.Remove(ctx, name) }},
		d.worker.AddOutbox(ctx, name, d.postgres, db.name, "outbox", config)
}
