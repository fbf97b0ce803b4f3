package main

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/outbox"
)

//go:embed java
var javaProjects embed.FS

const connectProperties = `bootstrap.servers=%s
listeners=http://%s
rest.advertised.host.name=%s
offset.storage.file.filename=%s
plugin.discovery=service_load
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.converters.ByteArrayConverter
`

// Kafka's producer keeps order with several requests in flight only if it is idempotent.
var (
	debeziumSettings = map[string]string{
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
		"publication.name": "outbox", "table.include.list": "public.outbox", "snapshot.mode": "no_data",
		"tombstones.on.delete": "false", "extended.headers.enabled": "false", "slot.drop.on.stop": "true",
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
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
	worker testenv.Process
	api    string
	tuning map[string]string
}

func (l *lab) debezium(kafka testenv.Broker, tuning map[string]string) (system, error) {
	classpath, err := testenv.JavaClasspath(javaProjects, "debezium")
	if err != nil {
		return system{}, err
	}
	port, config := testenv.FreePorts(1), filepath.Join(filepath.Dir(l.sidecar.Path), "connect.properties")
	properties := fmt.Appendf(nil, connectProperties, kafka.Hosts()[0], testenv.Address(port), testenv.Loopback, config+".offsets")
	d := &debezium{lab: l, api: "http://" + testenv.Address(port) + "/connectors", tuning: tuning}
	d.worker = testenv.Process{LogFile: config + ".log", Command: func() *exec.Cmd {
		return exec.Command("java", "-cp", classpath, "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "org.apache.kafka.connect.cli.ConnectStandalone", config)
	}}
	if err := errors.Join(os.WriteFile(config, properties, 0o600), d.worker.Start()); err != nil {
		return system{}, err
	}
	l.atEnd(func() { d.worker.Stop(syscall.SIGKILL) })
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
	}, d.worker.AwaitPort(port)
}

// start gives a new connector a copy of the slot, so each one reads from the beginning.
func (d *debezium) start(ctx context.Context, db *database, to target) (*running, error) {
	name := uniqueName()
	if _, err := db.Exec(ctx, `SELECT pg_copy_logical_replication_slot(current_database(), $1)`, name); err != nil {
		return nil, err
	}
	config := map[string]string{
		"database.hostname": testenv.Loopback, "database.port": strconv.Itoa(d.postgres.Port), "database.dbname": db.name,
		"database.user": testenv.Superuser, "database.password": d.postgres.Password,
		"slot.name": name, "topic.prefix": name, "transforms.outbox.route.topic.replacement": to.topic,
	}
	maps.Copy(config, debeziumSettings)
	maps.Copy(config, d.tuning)
	body, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	// The port opens before the API is there.
	err = await(ctx, func(ctx context.Context) (bool, error) { return d.call(ctx, http.MethodGet, "", nil) == nil, nil })
	return &running{pid: d.worker.PID(), stop: func() error { return d.call(ctx, http.MethodDelete, "/"+name, nil) }},
		errors.Join(err, d.call(ctx, http.MethodPut, "/"+name+"/config", body))
}

func (d *debezium) call(ctx context.Context, method, path string, body []byte) error {
	return request(ctx, method, d.api+path, "", body)
}

func request(ctx context.Context, method, url, token string, body []byte) error {
	question, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	question.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
	response, err := httpClient.Do(question)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return err
}

var httpClient = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writerCount}}
