package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Schema names the Postgres schema of an outbox. The package's functions use "outbox".
type Schema string

const defaultSchema Schema = "outbox"

// Enqueue adds messages to tx in one round trip, in order, and returns their ids.
func Enqueue(ctx context.Context, tx pgx.Tx, messages ...Message) ([]string, error) {
	return defaultSchema.Enqueue(ctx, tx, messages...)
}

// EnqueueSQL is Enqueue for database/sql, with any Postgres driver.
func EnqueueSQL(ctx context.Context, tx *sql.Tx, messages ...Message) ([]string, error) {
	return defaultSchema.EnqueueSQL(ctx, tx, messages...)
}

// Enqueue is the package's Enqueue for this schema.
func (s Schema) Enqueue(ctx context.Context, tx pgx.Tx, messages ...Message) ([]string, error) {
	return s.enqueue(ctx, pgxQuerier(tx), messages)
}

// EnqueueSQL is the package's EnqueueSQL for this schema.
func (s Schema) EnqueueSQL(ctx context.Context, tx *sql.Tx, messages ...Message) ([]string, error) {
	return s.enqueue(ctx, sqlQuerier(tx), messages)
}

func (s Schema) enqueue(ctx context.Context, query querier, messages []Message) ([]string, error) {
	return callForEach(ctx, query, s.function("enqueue"), nil, messages)
}

func (s Schema) function(name string) string {
	if s == "" {
		s = defaultSchema
	}
	return pgx.Identifier{string(s), name}.Sanitize()
}

// callForEach calls a SQL function once per message, in one statement. Its arguments are the
// leading texts and then the message's fields.
func callForEach(ctx context.Context, query querier, function string, leading []string, messages []Message) ([]string, error) {
	if len(messages) == 0 {
		return nil, nil
	}
	rows := make([]row, len(messages))
	for i, message := range messages {
		var err error
		if rows[i], err = message.row(); err != nil {
			return nil, refusal{fmt.Errorf("outbox: message %d: %w", i, err), ErrInvalid}
		}
	}
	first := rows[0]
	fields, args := oneRowSQL, arguments{first.topic, first.key, first.payload, first.headers, first.deliverAt, first.id}
	if len(rows) > 1 {
		fields, args = manyRowsSQL, columnsOf(rows)
	}
	var parameters []string
	for _, text := range leading {
		args = append(args, text)
		parameters = append(parameters, fmt.Sprintf("$%d::text", len(args)))
	}
	ids, err := query(ctx, "SELECT "+function+"("+strings.Join(append(parameters, fields), ", "), args)
	return ids, classify(err)
}

const oneRowSQL = `$1::text, $2::text, $3::bytea, $4::text::jsonb, $5::timestamptz, $6::uuid)::text`

const manyRowsSQL = `topic, key, payload, headers::jsonb, deliver_at, id)::text
FROM unnest($1::text[], $2::text[], $3::bytea[], $4::text[], $5::timestamptz[], $6::uuid[])
    WITH ORDINALITY m (topic, key, payload, headers, deliver_at, id, position)
ORDER BY position`
