package relay

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// laneCount is fixed by the schema's lane_of.
const laneCount = 16

// workLanes takes lane turns until ctx ends.
func (r *Relay) workLanes(ctx context.Context) {
	size, trouble := newBatchSize(r.config.TurnTimeout), r.setbacksOf("lanes")
	for backlog := false; ctx.Err() == nil; {
		// With a backlog, each worker takes only its share of the lanes, and does not pause.
		find, share := r.awaitLanes, laneCount
		if backlog {
			workers := r.config.Workers * max(r.standing.Load().livePeers, 1)
			find, share = r.waitingLanes, (laneCount+workers-1)/workers
		}
		lanes, err := find(ctx)
		long := backlog
		if backlog = false; err == nil && len(lanes) > 0 {
			start := time.Now()
			backlog, err = r.laneTurn(ctx, lanes, share, long, size)
			size.adjust(time.Since(start), backlog)
		}
		trouble.failed(ctx, err)
	}
}

// The lanes go to the next statement in a transaction-local setting, which saves a round trip.
const claimLanesSQL = `
SELECT set_config('outbox.claimed_lanes', ARRAY(
    SELECT lane FROM @schema@.lane WHERE lane = ANY ($1::smallint[])
    ORDER BY array_position($1, lane) LIMIT $2 FOR UPDATE SKIP LOCKED
)::text, true)::smallint[]`

// This must be a later statement than the claim: only then does its snapshot show what the
// lanes' previous holder did, and whether other routes have gone live since. It takes a prefix
// of each lane. A long read ($4) first looks whether there is any hold at all, which spares it a
// probe per row.
const laneRowsSQL = `
WITH claim AS MATERIALIZED (
    SELECT current_setting('outbox.claimed_lanes')::smallint[] AS lanes,
        NOT $4 OR (SELECT strand FROM @schema@.hold ORDER BY strand LIMIT 1) IS NOT NULL AS may_be_held
    FROM @schema@.routing WHERE fingerprint = $2
)
SELECT p.*, claim.may_be_held AND EXISTS (SELECT FROM @schema@.hold WHERE strand = p.strand OFFSET 0) AS held
FROM claim, unnest(claim.lanes) l (lane), LATERAL (
    SELECT seq, id, size, place, strand FROM @schema@.pending WHERE lane = l.lane
    LIMIT greatest($3::integer / cardinality(claim.lanes), 1)
) p`

var readLanesSQL, rereadLanesSQL = readByPlace(laneRowsSQL), readByID(laneRowsSQL)

// laneTurn publishes from up to share of the candidates, and reports whether more may be waiting.
func (r *Relay) laneTurn(ctx context.Context, candidates []int16, share int, long bool, size *batchSize) (backlog bool, err error) {
	var verdict verdict
	batch := newTurn()
	defer batch.release()
	release := func() {}
	defer func() { release() }()
	err = r.db.transact(ctx, func(ctx context.Context, tx *transaction) error {
		var lanes []int16
		read := func(sql string) error {
			tx.queue(sql, size.bytes(), r.routes.fingerprint, size.rows(), long).
				Query(func(rows pgx.Rows) error { return batch.read(rows, r.routes) })
			return tx.flush(ctx)
		}
		tx.queue(claimLanesSQL, candidates, share).QueryRow(func(row pgx.Row) error { return row.Scan(&lanes) })
		err := read(readLanesSQL)
		if err == nil && batch.missing > 0 {
			err = read(rereadLanesSQL)
		}
		// The last sink may have gone down since the poll, and then nothing is worth parking.
		if err != nil || len(batch.entries) == 0 || !r.active() {
			return err
		}
		release = r.poller.holding(lanes)
		// If any lane filled its share, the turn has at least that many rows.
		backlog = len(batch.entries) >= size.rows()/len(lanes) || batch.bytes >= size.bytes()
		r.publishFresh(ctx, batch)
		verdict = judge(batch.entries)
		verdict.settleLanes(tx, r.sawGap)
		return nil
	})
	removed := len(verdict.finished) + len(verdict.parked)
	if err != nil || removed == 0 {
		return false, err
	}
	r.poller.sawWork(removed)
	r.announce(verdict)
	return backlog, nil
}

// publishFresh sends to all sinks at once what no hold or known outage stands in the way of.
func (r *Relay) publishFresh(ctx context.Context, batch *turn) {
	for _, topic := range batch.topics {
		topic.obstacle = r.obstacle(topic)
	}
	byOutlet := map[*outlet][]*entry{}
	for i := range batch.entries {
		switch e := &batch.entries[i]; {
		case e.held || e.topic == nil:
		case e.topic.obstacle != nil:
			e.held, e.result = true, sinks.Result{Outcome: sinks.NotSent, Err: e.topic.obstacle}
		default:
			byOutlet[e.topic.outlet] = append(byOutlet[e.topic.outlet], e)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.config.TurnTimeout/2)
	defer cancel()
	var publishes sync.WaitGroup
	for out, share := range byOutlet {
		publishes.Go(func() { out.publish(ctx, batch, share) })
	}
	publishes.Wait()
}

func (r *Relay) obstacle(topic *topicInfo) error {
	if topic.outlet == nil {
		return errNoRoute
	}
	return cmp.Or(r.standing.Load().pauseOf(topic.name, topic.outlet), topic.outlet.obstacle(topic.name))
}
