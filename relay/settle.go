package relay

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outboxrelay/outbox-relay/internal/errtext"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// Taken last and held until the commit in the same round trip, so it cannot deadlock or linger.
const lockParkingSQL = `SELECT pg_advisory_xact_lock('@schema@.hold'::regclass::oid::integer, 0)`

// A row's ctid cannot change while this transaction has the table open and holds the row's lane.
const (
	removePendingSQL = `DELETE FROM @schema@.pending WHERE ctid = ANY ($1::tid[])`
	parkSQL          = `
INSERT INTO @schema@.parked (seq, since, id, size, strand, topic)
SELECT seq, since, id, size, strand, topic
FROM unnest($1::tid[]) WITH ORDINALITY t (tid, place) JOIN @schema@.pending p ON p.ctid = t.tid
ORDER BY place`
)

// holdRowsSQL turns holdColumns into rows. A null delay makes a DEAD hold.
const holdRowsSQL = `
SELECT strand, topic, attempts, last_error, statement_timestamp() + delay_ms * interval '1 ms' AS retry_at
FROM unnest($1::bytea[], $2::text[], $3::integer[], $4::text[], $5::bigint[]) h (strand, topic, attempts, last_error, delay_ms)`

// A hold that was seen at the read may be gone by now; then this makes it anew.
const addHoldsSQL = `INSERT INTO @schema@.hold (strand, topic, attempts, last_error, retry_at)` + holdRowsSQL + `
ON CONFLICT (strand) DO NOTHING`

// settleLanes queues the statements that end a lane turn.
func (v verdict) settleLanes(tx *transaction) {
	v.finish(tx, "pending")
	if len(v.parked) > 0 {
		tx.queue(lockParkingSQL)
		tx.queue(addHoldsSQL, holdColumns(v.holds)...)
		tx.queue(parkSQL, rowsOf(v.parked))
		tx.queue(removePendingSQL, rowsOf(v.parked))
	}
}

const (
	// OFFSET 0 keeps the planner from reading all of parked into a hash.
	dropEmptyHoldsSQL = `
DELETE FROM @schema@.hold h WHERE strand = ANY ($1::bytea[])
AND NOT EXISTS (SELECT FROM @schema@.parked WHERE strand = h.strand OFFSET 0)`
	updateHoldsSQL = `
UPDATE @schema@.hold SET attempts = changed.attempts, last_error = changed.last_error, retry_at = changed.retry_at
FROM (` + holdRowsSQL + `) changed WHERE hold.strand = changed.strand`
)

// settleHolds queues the statements that end a retry turn on the claimed strands.
func (v verdict) settleHolds(tx *transaction, claimed [][]byte) {
	// A strand that moved on without failing starts afresh, behind the holds that waited longer.
	changed := map[strand]hold{}
	for _, e := range v.finished {
		changed[e.strand] = hold{head: &entry{strand: e.strand, topic: &topicInfo{}}}
	}
	for _, h := range v.holds {
		changed[h.head.strand] = h
	}
	tx.queue(lockParkingSQL)
	v.finish(tx, "parked")
	tx.queue(dropEmptyHoldsSQL, claimed)
	tx.queue(updateHoldsSQL, holdColumns(slices.Collect(maps.Values(changed)))...)
}

// An entry whose message is gone has no outcome, and gets no row in done.
const finishSQL = `
WITH finished AS (DELETE FROM @schema@.%s WHERE ctid = ANY ($1::tid[]) RETURNING id, seq, strand)
INSERT INTO @schema@.done (id, seq, strand, outcome, attempts, sink, last_error)
SELECT id, seq, strand, $2, $3, $4, $5 FROM finished WHERE $2::text <> ''`

// finish moves the finished entries from their queue to done, with one statement for all that
// ended alike.
func (v verdict) finish(tx *transaction, queue string) {
	type ending struct {
		outcome   string
		attempts  int
		sink      string
		lastError pgtype.Text
	}
	groups := map[ending]*[]pgtype.TID{}
	var previous ending
	var rows *[]pgtype.TID
	for _, e := range v.finished {
		var end ending
		if e.topic != nil {
			end = ending{outcome: "SENT", attempts: e.attempts + 1, sink: e.topic.outlet.name}
		}
		if e.result.Outcome == sinks.Rejected {
			end.outcome, end.lastError = "DEAD", errorText(e.result.Err)
		}
		if end != previous || rows == nil {
			if previous = end; groups[end] == nil {
				groups[end] = new([]pgtype.TID)
			}
			rows = groups[end]
		}
		*rows = append(*rows, e.row)
	}
	for end, rows := range groups {
		tx.queue(fmt.Sprintf(finishSQL, queue), *rows, end.outcome, end.attempts, end.sink, end.lastError)
	}
}

func rowsOf(entries []*entry) []pgtype.TID {
	rows := make([]pgtype.TID, len(entries))
	for i, e := range entries {
		rows[i] = e.row
	}
	return rows
}

func holdColumns(holds []hold) []any {
	count := len(holds)
	strands, topics, attempts := make([][]byte, count), make([]string, count), make([]int, count)
	lastErrors, delays := make([]pgtype.Text, count), make([]pgtype.Int8, count)
	for i, h := range holds {
		strands[i], topics[i], attempts[i] = h.head.strand[:], h.head.topic.name, h.attempts
		lastErrors[i], delays[i] = errorText(h.head.result.Err), pgtype.Int8{Int64: h.delay.Milliseconds(), Valid: !h.dead}
	}
	return []any{strands, topics, attempts, lastErrors, delays}
}

func errorText(err error) pgtype.Text {
	if err == nil {
		return pgtype.Text{}
	}
	return pgtype.Text{String: errtext.Of(err), Valid: true}
}
