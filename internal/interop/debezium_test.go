package interop

import (
	"cmp"
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

// layout is one outbox table and the converters of its connector.
type layout struct{ keyType, payloadType, keyConverter, valueConverter string }

var layouts = map[string]layout{
	"strings":  {"varchar(255) NOT NULL", "jsonb", "string", "string"},
	"jsons":    {"varchar(255)", "jsonb", "json", "json"},
	"schemas":  {"varchar(255) NOT NULL", "jsonb", "json-with-schema", "json-with-schema"},
	"texts":    {"text", "text", "json-with-schema", "json"},
	"uuids":    {"uuid NOT NULL", "varchar(8000)", "json-with-schema", "json-with-schema"},
	"integers": {"bigint NOT NULL", "bytea", "json-with-schema", "binary"},
}

func (l layout) connectorSettings() map[string]string {
	settings := map[string]string{"poll.interval.ms": "50", "slot.drop.on.stop": "false"}
	for side, converter := range map[string]string{"key": l.keyConverter, "value": l.valueConverter} {
		settings[side+".converter"] = map[string]string{
			"string": "org.apache.kafka.connect.storage.StringConverter", "binary": "io.debezium.converters.BinaryDataConverter",
			"json": "org.apache.kafka.connect.json.JsonConverter", "json-with-schema": "org.apache.kafka.connect.json.JsonConverter",
		}[converter]
		settings[side+".converter.schemas.enable"] = fmt.Sprint(converter == "json-with-schema")
	}
	return settings
}

var awkwardTexts = []string{"plain", "", `say "hi" to C:\temp/`, "grüezi 世界", "😀 and 𝄞", "\x01\b\t\n\v\f\r\x1b\x1f\x7f\u0080\u2028\uffff", " null ", "x'); --"}

// write commits a row for each awkward text and one of nulls, and returns how many. With vanish
// it deletes them in the same transaction, as Debezium's own examples do.
func (l layout) write(t *testing.T, db *testkit.Database, table string, vanish bool) int {
	key := map[string]string{"uuid NOT NULL": "md5(n::text)::uuid", "bigint NOT NULL": "n * 1e10", "varchar(255) NOT NULL": "coalesce(text, 'none')"}[l.keyType]
	payload := map[string]string{"jsonb": "CASE WHEN text IS NOT NULL THEN jsonb_build_object('text', text, 'n', 1.50, 'none', NULL) END", "bytea": `convert_to(text, 'UTF8') || '\x00ff'`}[l.payloadType]
	tx := testkit.Begin(t, db.App)
	tag, err := tx.Exec(t.Context(), fmt.Sprintf(`
		INSERT INTO %s SELECT gen_random_uuid(), '%[1]s', %s, 'Created', %s FROM unnest($1::text[] || NULL::text) WITH ORDINALITY t (text, n)`,
		table, cmp.Or(key, "text"), cmp.Or(payload, "text")), awkwardTexts)
	require.NoError(t, err)
	if vanish {
		_, err = tx.Exec(t.Context(), `DELETE FROM `+table)
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit(t.Context()))
	return int(tag.RowsAffected())
}

// The test follows the cut-over of docs/migrating.md. Both publish to the same topics, and only
// the relay's records have an outbox-id.
func TestConsumersCannotTellUsFromDebezium(t *testing.T) {
	t.Parallel()
	kafka := testkit.Kafka(t)
	server := testkit.Own(testenv.StartPostgres("wal_level=logical", "fsync=off"))(t)
	debezium := testkit.Own(testenv.StartDebezium(kafka))(t)
	db := testkit.NewDatabase(t, server).Migrate("")
	admin := testkit.Pool(t, db.DirectURL(testenv.Superuser))
	before, since := 0, 0
	for table, l := range layouts {
		db.Exec(fmt.Sprintf(`
			CREATE TABLE %s (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, aggregateid %s, type varchar(255) NOT NULL, payload %s);
			GRANT INSERT, DELETE ON %[1]s TO %[4]s; CREATE PUBLICATION %[1]s FOR TABLE %[1]s`, table, l.keyType, l.payloadType, testkit.AppRole))
		testkit.Value[string](t, admin, `SELECT slot_name::text FROM pg_create_logical_replication_slot($1, 'pgoutput')`, table)
		require.NoError(t, kafka.CreateTopic(t.Context(), testenv.Topic{Name: "outbox.event." + table, Partitions: 7}))
		require.NoError(t, debezium.AddOutbox(t.Context(), table, server, db.Name, table, l.connectorSettings()))

		before = l.write(t, db, table, false)
		sidecar(t, "attach", table, "--preset", "debezium", "--key-converter", l.keyConverter, "--value-converter", l.valueConverter,
			"--database-url", db.URL(testkit.OwnerRole))
		since = l.write(t, db, table, false) + l.write(t, db, table, true)
	}
	for table := range layouts {
		testkit.Await(t, before+since, func() int { return len(testkit.Read(t, kafka, "outbox.event."+table)) })
		require.NoError(t, debezium.Remove(t.Context(), table))
	}
	testkit.StartSidecar(t, "run", "--database-url", db.URL(testkit.RelayRole), "--sink", testenv.SinkURL(kafka))
	db.AwaitStatuses(testkit.Statuses{"SENT": since * len(layouts)})

	for table := range layouts {
		theirs, ours := map[string]string{}, map[string]string{}
		for _, record := range testkit.Read(t, kafka, "outbox.event."+table) {
			seen := fmt.Sprintf("partition %d, key %q, value %q, null %t", record.Partition, record.Key, record.Payload, record.Payload == nil)
			if record.Headers["outbox-id"] == "" {
				theirs[record.Headers["id"]] = seen
			} else {
				ours[record.Headers["id"]] = seen
			}
		}
		require.Len(t, ours, since, table)
		maps.DeleteFunc(theirs, func(id, _ string) bool { return ours[id] == "" })
		require.Equal(t, theirs, ours, table)
	}
	testkit.Await(t, false, func() bool { return testkit.Value[bool](t, admin, `SELECT bool_or(active) FROM pg_replication_slots`) })
	require.Len(t, testkit.Column[string](t, admin, `SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots`), len(layouts))
}
