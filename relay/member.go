package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/outbox/schema"
)

// A relay counts as gone after half a turn timeout, which is this many beats.
const beatsToVanish = 4

// standing is what the latest heartbeat found.
type standing struct {
	err error
	// live means that this relay's routes are the ones that may publish.
	live bool
	// livePeers counts the relays that have the live routes.
	livePeers int
	paused    []Pause
}

// member is a relay's part among its peers. It keeps one set of routes live, so that a rolling
// deploy never deals a key to two brokers by turns: the routes that appeared last take over,
// and older ones come back only when those have no relay left.
type member struct {
	*Relay
	id, host string
	// since is when this relay's routes appeared. It is remembered across outages, so that a
	// relay that was only cut off does not come back as a new deploy.
	since pgtype.Timestamptz
	// vacantBeats counts the beats in a row at which the live routes had no relay.
	vacantBeats int
	checked     bool
}

func newMember(r *Relay) *member {
	host, _ := os.Hostname() // it only labels the row
	return &member{Relay: r, id: rand.Text(), host: host}
}

func (m *member) interval() time.Duration { return m.config.TurnTimeout / 2 / beatsToVanish }

// keepBeating returns when ctx ends, or if the outbox is unusable from the start.
func (m *member) keepBeating(ctx context.Context) error {
	for failures := 0; ; {
		now := m.beat(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(now.err, schema.ErrUnusable) && !m.since.Valid {
			return now.err
		}
		m.logChange(*m.standing.Swap(&now), now)
		pause := m.interval()
		if now.err == nil {
			failures = 0
		} else {
			failures, m.checked, m.vacantBeats = failures+1, false, 0
			pause = backoff(failures, pause)
		}
		if !sleep(ctx, pause) {
			return nil
		}
	}
}

func (m *member) logChange(before, now standing) {
	routes := zap.String("routes", m.routes.fingerprint)
	switch {
	case now.err != nil:
		if before.err == nil || before.err.Error() != now.err.Error() {
			m.log.Warn("database unavailable; waiting for it", zap.Error(now.err))
		}
	case before.err == nil && before.live == now.live:
	case now.live:
		m.log.Info("relaying", routes)
	default:
		m.log.Warn("standing by: relays with other routes or sinks are live", routes)
	}
}

const (
	stillUsableSQL = `
SELECT (SELECT max(version) FROM @schema@.schema_version) BETWEEN $1::integer - 1 AND $1 + 1
    AND NOT (SELECT bool_or(broken) FROM @schema@.numbering)`

	// A relay that joins others with its routes takes their age.
	reportSQL = `
INSERT INTO @schema@.relay (id, host, fingerprint, since, expires_at, sinks)
VALUES ($1, $2, $3, coalesce($4, (
    SELECT min(since) FROM @schema@.relay WHERE fingerprint = $3 AND seen_at > now() - $5::interval), now()), now() + $5, $6::text::jsonb)
ON CONFLICT (id) DO UPDATE SET seen_at = now(), expires_at = excluded.expires_at, sinks = excluded.sinks
RETURNING since`

	// Newer routes wait until their sinks answer, unless the live ones have no relay anyway.
	takeOverSQL = `
UPDATE @schema@.routing SET fingerprint = me.fingerprint, since = me.since
FROM @schema@.relay me, LATERAL (SELECT NOT EXISTS (
    SELECT FROM @schema@.relay JOIN @schema@.routing USING (fingerprint) WHERE seen_at > now() - $2::interval) AS vacant) _
WHERE me.id = $1 AND (me.since > routing.since AND ($3 OR vacant) OR $4 AND vacant)`

	standingSQL = `
SELECT fingerprint = $1, (SELECT count(*) FROM @schema@.relay WHERE fingerprint = routing.fingerprint AND seen_at > now() - $2::interval)
FROM @schema@.routing`

	forgetRelaysSQL = `
DELETE FROM @schema@.relay WHERE id = ANY (ARRAY(
    SELECT id FROM @schema@.relay WHERE seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED))`

	// Before Postgres 17 no timeout ends a backend whose client stalls in the middle of a
	// pipeline. A role may end its own backends.
	endOverdueSQL = `
SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
WHERE usename = current_user AND datname = current_database() AND xact_start
    + substring(application_name FROM '^outbox-relay turn, at most (\d{1,9}) ms$')::integer * interval '1 ms' < now()`
)

func (m *member) beat(ctx context.Context) (now standing) {
	if !m.checked {
		err := m.db.withConn(ctx, func(ctx context.Context, conn *pgxpool.Conn) error { return schema.Check(ctx, conn, m.db.schema) })
		if err != nil {
			return standing{err: err}
		}
	}
	window, since := m.interval()*beatsToVanish, m.since
	var ended int
	err := m.db.transact(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(endOverdueSQL).QueryRow(func(row pgx.Row) error { return row.Scan(&ended) })
		tx.queue(stillUsableSQL, schema.Version).QueryRow(func(row pgx.Row) error { return row.Scan(&m.checked) })
		tx.queue(reportSQL, m.id, m.host, m.routes.fingerprint, m.since, window, m.sinkReports()).QueryRow(func(row pgx.Row) error { return row.Scan(&since) })
		tx.queue(takeOverSQL, m.id, window, m.outletsUp() == len(m.outlets), m.vacantBeats >= beatsToVanish)
		tx.queue(standingSQL, m.routes.fingerprint, window).QueryRow(func(row pgx.Row) error { return row.Scan(&now.live, &now.livePeers) })
		queueList(tx, &now.paused, pausesSQL)
		tx.queue(forgetRelaysSQL)
		return nil
	})
	if err != nil {
		return standing{err: err}
	}
	if m.since, m.vacantBeats = since, m.vacantBeats+1; now.livePeers > 0 {
		m.vacantBeats = 0
	}
	if ended > 0 {
		m.log.Warn("ended the transactions of a stalled relay", zap.Int("count", ended))
	}
	return now
}

// leave lets peers know at once. If it fails, they notice the missing beats.
func (m *member) leave(ctx context.Context) {
	if m.standing.Swap(&standing{err: errors.New("the relay has stopped")}).err != nil {
		return
	}
	_ = m.db.transact(context.WithoutCancel(ctx), func(_ context.Context, tx *transaction) error {
		tx.queue(`DELETE FROM @schema@.relay WHERE id = $1`, m.id)
		return nil
	})
}
