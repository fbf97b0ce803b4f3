package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

const connectProperties = `bootstrap.servers=%s
listeners=http://%s
rest.advertised.host.name=%s
offset.storage.file.filename=%s
plugin.discovery=service_load
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
`

// Debezium is a standalone Kafka Connect worker with the Postgres connector.
type Debezium struct {
	Process
	dir, api string
}

// StartDebezium starts a worker with no connectors. Without flags its JVM is tuned to start quickly.
func StartDebezium(kafka Broker, jvmFlags ...string) (*Debezium, error) {
	classpath, err := JavaClasspath(javaProjects, "debezium")
	if err != nil {
		return nil, err
	}
	port := FreePorts(1)
	d := &Debezium{api: "http://" + Address(port) + "/connectors"}
	if d.dir, err = os.MkdirTemp("", "outbox-debezium-"); err != nil {
		return nil, err
	}
	if len(jvmFlags) == 0 {
		jvmFlags = []string{quickStart}
	}
	config := filepath.Join(d.dir, "connect.properties")
	d.Process = Process{LogFile: config + ".log", Command: func() *exec.Cmd {
		return exec.Command("java", slices.Concat(jvmFlags, []string{"-cp", classpath, "-Djava.net.preferIPv4Stack=true",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "org.apache.kafka.connect.cli.ConnectStandalone", config})...)
	}}
	return launch(d, func() error {
		properties := fmt.Appendf(nil, connectProperties, kafka.Hosts()[0], Address(port), Loopback, config+".offsets")
		if err := errors.Join(os.WriteFile(config, properties, 0o600), d.Start()); err != nil {
			return err
		}
		return d.await(func(ctx context.Context) error { return d.call(ctx, http.MethodGet, "", nil) })
	})
}

// AddOutbox starts a connector with the outbox event router. It reads the replication slot of its
// own name. The table and its publication have one name too.
func (d *Debezium) AddOutbox(ctx context.Context, name string, server *Postgres, database, table string, settings map[string]string) error {
	config := map[string]string{
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput", "snapshot.mode": "no_data",
		"database.hostname": Loopback, "database.port": strconv.Itoa(server.Port), "database.dbname": database,
		"database.user": Superuser, "database.password": server.Password,
		"slot.name": name, "topic.prefix": name, "publication.name": table, "table.include.list": "public." + table,
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
	}
	maps.Copy(config, settings)
	body, err := json.Marshal(config)
	if err != nil {
		return err
	}
	return d.call(ctx, http.MethodPut, "/"+name+"/config", body)
}

// Remove stops a connector.
func (d *Debezium) Remove(ctx context.Context, name string) error {
	return d.call(ctx, http.MethodDelete, "/"+name, nil)
}

// Close ends the worker and removes its files.
func (d *Debezium) Close() {
	d.Stop(syscall.SIGKILL)
	os.RemoveAll(d.dir)
}

func (d *Debezium) call(ctx context.Context, method, path string, body []byte) error {
	return Request(ctx, method, d.api+path, "", body)
}

var httpClient = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// Request sends JSON with a bearer token, and makes an error of any answer but a success.
func Request(ctx context.Context, method, url, token string, body []byte) error {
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
