package relay

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"
)

const missingGrantsSQL = `
SELECT string_agg(privilege || ' on ' || relation, ', ') FROM @schema@.relay_privileges()
WHERE NOT CASE WHEN privilege = 'USAGE' THEN has_sequence_privilege('@schema@.' || relation, privilege)
    ELSE has_table_privilege('@schema@.' || relation, privilege) END`

func (c *checkup) grants(ctx context.Context) error {
	missing, err := queryValue[pgtype.Text](ctx, c.db, missingGrantsSQL)
	if missing.Valid {
		c.add(Problem, "grants", "this role lacks "+missing.String, "as the outbox's owner, run SELECT @schema@.grant_access(relay => '<this role>')")
	}
	return err
}

const idleTriggersSQL = `
SELECT array_agg(name) FROM unnest('{check_message,number_message,forget_messages}'::text[]) name
WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '@schema@.message'::regclass AND tgname = name AND tgenabled IN ('O', 'A'))`

func (c *checkup) triggers(ctx context.Context) error {
	names, err := queryValue[[]string](ctx, c.db, idleTriggersSQL)
	for _, name := range names {
		c.add(Problem, "triggers", "the trigger "+name+" is disabled or missing", "as the outbox's owner, run ALTER TABLE @schema@.message ENABLE TRIGGER "+name)
	}
	return err
}

func (c *checkup) statelessMessages(ctx context.Context) error {
	count, err := surveyValue[int](ctx, c.db, `SELECT count(*) FROM @schema@.stateless_message`)
	if count > 0 {
		c.add(Problem, "state", fmt.Sprintf("%d messages were written past the triggers or with a sequence set back, so no relay knows of them", count),
			"as the outbox's owner, run SELECT @schema@.queue_stateless_messages(); they join the end of their keys' order")
	}
	return err
}

// Without pg_read_all_stats the start of another role's transaction is hidden, but not its age
// in transactions. Standbys and slots hold back every database, and autovacuum has no role.
const vacuumBlockersSQL = `
SELECT format('the backend %s of role %s has an old snapshot or transaction', pid, to_json(usename::text)),
    format('end its transaction, or run SELECT pg_terminate_backend(%s)', pid)
FROM pg_stat_activity
WHERE coalesce(datname, current_database()) = current_database() AND usename IS NOT NULL
    AND coalesce(backend_xmin, backend_xid) IS NOT NULL
    AND coalesce(xact_start < now() - $1::interval, greatest(age(backend_xmin), age(backend_xid)) > $2)
UNION ALL
SELECT format('the prepared transaction %s is old', to_json(gid)), 'finish it with COMMIT PREPARED or ROLLBACK PREPARED'
FROM pg_prepared_xacts WHERE database = current_database() AND (prepared < now() - $1 OR age(transaction) > $2)
UNION ALL
SELECT format('the replication slot %s is far behind', slot_name), 'let its standby catch up, or drop the slot'
FROM pg_replication_slots WHERE age(xmin) > $2`

func (c *checkup) vacuumBlockers(ctx context.Context) error {
	const oldInTransactions = 50_000
	blockers, err := list[struct{ Cause, Cure string }](ctx, c.db, vacuumBlockersSQL, overdueAfter, oldInTransactions)
	for _, blocker := range blockers {
		c.add(Warning, "vacuum", blocker.Cause+", which holds back vacuum and makes the tables grow", blocker.Cure)
	}
	return err
}
