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

const (
	unqueueSQL = `DELETE FROM @schema@.queue WHERE id = ANY ($1::uuid[])`
	parkSQL    = `
INSERT INTO @schema@.parked (seq, since, id, size, strand, topic)
SELECT seq, since, id, size, strand, topic
FROM unnest($1::uuid[]) WITH ORDINALITY wanted (id, position) JOIN @schema@.queue USING (id)
ORDER BY position`
)

// holdRowsSQL turns holdColumns into rows. A null delay makes a DEAD hold.
const holdRowsSQL = `
SELECT strand, topic, attempts, last_error, statement_timestamp() + delay_ms * interval '1 ms' AS retry_at
FROM unnest($1::bytea[], $2::text[], $3::integer[], $4::text[], $5::bigint[]) h (strand, topic, attempts, last_error, delay_ms)`

// A hold that was seen at the read may be gone by now; then this makes it anew.
const addHoldsSQL = `INSERT INTO @schema@.hold (strand, topic, attempts, last_error, retry_at)` + holdRowsSQL + `
ON CONFLICT (strand) DO NOTHING`

// settleLanes queues the statements that end a lane turn.
func (v verdict) settleLanes(tx *transaction, sawGap signal) {
	var runs runs
	var unsent []*entry
	for _, e := range v.finished {
		if e.result.Outcome == sinks.Acked {
			runs.add(e, pgtype.Text{String: e.topic.outlet.name, Valid: true})
		} else {
			unsent = append(unsent, e)
		}
	}
	for _, e := range slices.Concat(unsent, v.parked) {
		runs.add(e, pgtype.Text{})
	}
	runs.advance(tx, sawGap)
	finish(tx, "queue", unsent)
	if len(v.parked) > 0 {
		tx.queue(lockParkingSQL)
		tx.queue(addHoldsSQL, holdColumns(v.holds)...)
		ids := idsOf(v.parked)
		tx.queue(parkSQL, ids)
		tx.queue(unqueueSQL, ids)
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
	finish(tx, "parked", v.finished)
	tx.queue(dropEmptyHoldsSQL, claimed)
	tx.queue(updateHoldsSQL, holdColumns(slices.Collect(maps.Values(changed)))...)
}

// An entry whose message is gone has no outcome, and gets no row in done.
const finishSQL = `
WITH finished AS (DELETE FROM @schema@.%s WHERE id = ANY ($1::uuid[]) RETURNING id, seq, strand)
INSERT INTO @schema@.done (id, seq, strand, outcome, attempts, sink, last_error)
SELECT id, seq, strand, $2, $3, $4, $5 FROM finished WHERE $2::text <> ''`

// finish moves entries from their table to done, with one statement for all that ended alike.
func finish(tx *transaction, table string, entries []*entry) {
	type ending struct {
		outcome   string
		attempts  int
		sink      string
		lastError pgtype.Text
	}
	groups := map[ending][]*entry{}
	for _, e := range entries {
		var end ending
		if e.topic != nil {
			end = ending{outcome: "SENT", attempts: e.attempts + 1, sink: e.topic.outlet.name}
		}
		if e.result.Outcome == sinks.Rejected {
			end.outcome, end.lastError = "DEAD", errorText(e.result.Err)
		}
		groups[end] = append(groups[end], e)
	}
	for end, group := range groups {
		tx.queue(fmt.Sprintf(finishSQL, table), idsOf(group), end.outcome, end.attempts, end.sink, end.lastError)
	}
}

func idsOf(entries []*entry) pgtype.FlatArray[pgtype.UUID] {
	ids := make([]pgtype.UUID, len(entries))
	for i, e := range entries {
		ids[i] = pgtype.UUID{Bytes: e.id, Valid: true}
	}
	return ids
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
