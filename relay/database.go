package relay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/pgurl"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
)

const defaultTurnTimeout = 15 * time.Second

// database runs the relay's transactions, each bounded in time and free of session state.
type database struct {
	config   *pgxpool.Config
	pool     *pgxpool.Pool
	schema   schema.Name
	timeout  time.Duration
	settings string
}

// The plan settings keep a plan that suits 5 rows from being used on a million. Each timeout
// covers a way of stalling that the others miss, and the name tells peers when to end this
// backend. Losing an asynchronous commit in a crash only makes duplicates.
const settingsSQL = `
SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('enable_memoize', 'off', true), set_config('enable_material', 'off', true),
    set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('synchronous_commit', 'off', true),
    set_config('application_name', 'outbox-relay turn, at most %[1]d ms', true),
    set_config('statement_timeout', '%[1]d', true),
    set_config('idle_in_transaction_session_timeout', '%[1]d', true),
    set_config('tcp_user_timeout', '%[1]d', true),
    CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
        THEN set_config('transaction_timeout', '%[1]d', true) END`

func newDatabase(url string, name schema.Name, connections int, timeout time.Duration, frequent ...string) (*database, error) {
	if err := name.Validate(); err != nil {
		return nil, err
	}
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, err
	}
	settings := fmt.Sprintf(settingsSQL, timeout.Milliseconds())
	frequent = append(slices.Clip(frequent), settings)
	config.MaxConns, config.MaxConnIdleTime = int32(connections), time.Minute
	// A pool's ping would only add a round trip to work that is repeated anyway if it fails.
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error { return prepareUnlessPooled(ctx, conn, name, frequent) }
	return &database{config: config, schema: name, timeout: timeout, settings: settings}, nil
}

// Planning takes longer than a small turn does. A pooler would lose prepared statements, and it
// gives itself away by a process id that is not the server's.
func prepareUnlessPooled(ctx context.Context, conn *pgx.Conn, name schema.Name, statements []string) error {
	ctx, cancel := context.WithTimeout(ctx, conn.Config().ConnectTimeout)
	defer cancel()
	var backend uint32
	if err := conn.QueryRow(ctx, `SELECT pg_backend_pid()`).Scan(&backend); err != nil || backend != conn.PgConn().PID() {
		return err
	}
	for _, statement := range statements {
		// It fails on an outbox that is missing or not granted, which the heartbeat explains.
		_, _ = conn.Prepare(ctx, name.Expand(statement), name.Expand(statement))
	}
	return ctx.Err()
}

func (d *database) open(ctx context.Context) (err error) {
	d.pool, err = pgxpool.NewWithConfig(ctx, d.config)
	return err
}

// transaction gathers statements and sends them together, so that a turn takes two round trips.
type transaction struct {
	db    *database
	conn  *pgxpool.Conn
	batch *pgx.Batch
}

func (t *transaction) queue(sql string, args ...any) *pgx.QueuedQuery {
	return t.batch.Queue(t.db.schema.Expand(sql), args...)
}

func (t *transaction) flush(ctx context.Context) error {
	batch := t.batch
	t.batch = &pgx.Batch{}
	return t.conn.SendBatch(ctx, batch).Close()
}

// transact commits along with whatever work leaves queued. Once it has a connection it runs to
// its end or its timeout, whether or not ctx ends.
func (d *database) transact(ctx context.Context, work func(context.Context, *transaction) error) error {
	return d.within(ctx, d.settings, work)
}

// survey is transact for reading whole tables, which needs the plans that a turn must not have.
func (d *database) survey(ctx context.Context, work func(context.Context, *transaction) error) error {
	return d.within(ctx, fmt.Sprintf(`SELECT set_config('jit', 'off', true), set_config('statement_timeout', '%d', true)`, d.timeout.Milliseconds()), work)
}

func surveyValue[T any](ctx context.Context, d *database, sql string, args ...any) (value T, err error) {
	err = d.survey(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&value) })
		return nil
	})
	return value, err
}

func (d *database) within(ctx context.Context, settings string, work func(context.Context, *transaction) error) error {
	return d.withConn(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		tx := &transaction{db: d, conn: conn, batch: &pgx.Batch{}}
		tx.queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		tx.queue(settings)
		if err := work(ctx, tx); err != nil {
			return err // the pool closes a connection that is left in a transaction
		}
		tx.queue(`COMMIT`)
		return tx.flush(ctx)
	})
}

// decide is transact with a durable commit. Unlike a turn, an operator's decision would not be
// repeated after a crash.
func (d *database) decide(ctx context.Context, work func(context.Context, *transaction) error) error {
	return d.transact(ctx, func(ctx context.Context, tx *transaction) error {
		tx.queue(`SET LOCAL synchronous_commit = on`)
		return work(ctx, tx)
	})
}

// queryValue runs one statement outside a transaction.
func queryValue[T any](ctx context.Context, d *database, sql string, args ...any) (value T, err error) {
	err = d.withConn(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, d.schema.Expand(sql), args...).Scan(&value)
	})
	return value, err
}

// list returns a query's rows as structs, whose fields are in the order of the columns.
func list[T any](ctx context.Context, d *database, sql string, args ...any) (found []T, err error) {
	err = d.transact(ctx, func(_ context.Context, tx *transaction) error {
		queueList(tx, &found, sql, args...)
		return nil
	})
	return found, err
}

func queueList[T any](tx *transaction, found *[]T, sql string, args ...any) {
	tx.queue(sql, args...).Query(func(rows pgx.Rows) (err error) {
		*found, err = pgx.CollectRows(rows, pgx.RowToStructByPos[T])
		return err
	})
}

func (d *database) withConn(ctx context.Context, work func(context.Context, *pgxpool.Conn) error) error {
	waiting, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	conn, err := d.pool.Acquire(waiting)
	if err != nil {
		return err
	}
	defer conn.Release()
	working, cancel := context.WithTimeout(context.WithoutCancel(ctx), d.timeout)
	defer cancel()
	err = work(working, conn)
	// After a failover, or when the network fell silent, the other connections are no better.
	if pgurl.ReadOnly(err) || err != nil && conn.Conn().IsClosed() {
		d.pool.Reset()
	}
	return err
}
