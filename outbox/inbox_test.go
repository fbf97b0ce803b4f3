package outbox_test

import (
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/outbox"
)

func TestCopiesHaveOneEffectPerConsumer(t *testing.T) {
	t.Parallel()
	db := testkit.NewOutbox(t)
	db.Exec(`CREATE TABLE effects (consumer text); GRANT ALL ON effects TO PUBLIC`)
	const effect = `INSERT INTO effects SELECT $1 FROM pg_sleep(0.05)`
	standard := openSQL(t, db)
	var firsts atomic.Int32
	count := func(first bool, err error) {
		if assert.NoError(t, err) && first {
			firsts.Add(1)
		}
	}
	var copies sync.WaitGroup
	for _, consumer := range []string{"balance", "coupons", "balance", "coupons"} {
		copies.Go(func() {
			count(outbox.ProcessOnce(t.Context(), db.App, consumer, "id", func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), effect, consumer)
				return err
			}))
		})
		copies.Go(func() {
			count(outbox.ProcessOnceSQL(t.Context(), standard, consumer, "id", func(tx *sql.Tx) error {
				_, err := tx.ExecContext(t.Context(), effect, consumer)
				return err
			}))
		})
	}
	copies.Wait()
	require.EqualValues(t, 2, firsts.Load())
	require.ElementsMatch(t, []string{"balance", "coupons"}, testkit.Column[string](t, db.App, `TABLE effects`))
}

func TestAHandlerThatFailsOrDiesLeavesNoMark(t *testing.T) {
	t.Parallel()
	db := testkit.NewOutbox(t)
	errHandler := errors.New("handler")
	first, err := outbox.ProcessOnceSQL(t.Context(), openSQL(t, db), "c", "id", func(*sql.Tx) error { return errHandler })
	require.ErrorIs(t, err, errHandler)
	require.False(t, first)
	first, err = outbox.ProcessOnce(t.Context(), db.App, "c", "id", func(tx pgx.Tx) error { return tx.Conn().PgConn().Conn().Close() })
	require.Error(t, err)
	require.False(t, first)
	require.True(t, testkit.Value[bool](t, db.App, `SELECT outbox.mark_processed('c', 'id')`))

	_, err = outbox.ProcessOnce(t.Context(), db.App, "c", "", nil)
	require.ErrorIs(t, err, outbox.ErrInvalid)
	require.ErrorContains(t, err, "the message id has 0 bytes")
}
