package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

const producers = "../../examples/producers"

func TestEachProducerAsItsReadmeRunsIt(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile(filepath.Join(producers, "README.md"))
	require.NoError(t, err)
	rows := regexp.MustCompile("(?m)^\\| \\[(.+?)\\].* `(.+)` \\|$").FindAllStringSubmatch(string(readme), -1)
	require.Len(t, rows, 6)
	receipt := make([]byte, 256)
	for i := range receipt {
		receipt[i] = byte(i)
	}
	for _, row := range rows {
		t.Run(row[1], func(t *testing.T) {
			producer := exec.Command("sh", "-c", row[2])
			producer.Dir = filepath.Join(producers, row[1])
			if !strings.HasPrefix(row[2], "go ") {
				testkit.Needs(t, row[1])
				scratch := t.TempDir()
				require.NoError(t, os.CopyFS(scratch, os.DirFS(producer.Dir)))
				producer.Dir = scratch
			}
			db, broker := testkit.NewOutbox(t), testkit.NATS(t)
			db.Exec(regexp.MustCompile(`CREATE TABLE .*`).FindString(string(readme)) + `GRANT ALL ON orders, orders_id_seq TO ` + testkit.AppRole)
			topic := relayTo(t, db, broker, "")
			producer.Env = append(os.Environ(), "DATABASE_URL="+db.URL(testkit.AppRole), "JDBC_URL="+jdbcURL(db, testkit.AppRole))
			succeed(t, producer)

			db.AwaitStatuses(testkit.Statuses{"SENT": 2})
			require.Equal(t, 1, testkit.Value[int](t, db.App, `SELECT count(*) FROM orders`))
			records := testkit.Read(t, broker, topic)
			require.Len(t, records, 2)
			require.Equal(t, `{"note":"say \"grüezi\" to C:\\temp"}`, string(records[0].Payload))
			require.Equal(t, "application/json", records[0].Headers["content-type"])
			require.Equal(t, receipt, records[1].Payload)
			require.Equal(t, "order-1", string(records[1].Key))
		})
	}
}
