package relay

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
)

// MessageReport is a message and its state.
type MessageReport struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	// Key is nil when there is none.
	Key       *string           `json:"key"`
	Status    string            `json:"status"`
	CreatedAt time.Time         `json:"created_at"`
	Attempts  int               `json:"attempts"`
	LastError string            `json:"last_error"`
	BlockedBy string            `json:"blocked_by"`
	Headers   map[string]string `json:"headers"`
	// PayloadBytes is nil for a tombstone.
	PayloadBytes *int    `json:"payload_bytes"`
	Preview      Preview `json:"preview"`
}

// Preview is the first KiB of a payload: the text, or "base64:" and the encoded bytes.
type Preview string

const previewBytes = 1024

// ScanBytes implements pgtype.BytesScanner.
func (p *Preview) ScanBytes(payload []byte) error {
	*p = Preview("base64:" + base64.StdEncoding.EncodeToString(payload))
	// The cut may have split the last character.
	for end := len(payload); end == len(payload) || len(payload) == previewBytes && end > previewBytes-utf8.UTFMax; end-- {
		if utf8.Valid(payload[:end]) {
			*p = Preview(payload[:end])
			break
		}
	}
	return nil
}

// A half message that was rolled back may share its id with a later one, which then counts.
const statusSQL = `SELECT * FROM @schema@.message_status WHERE id = wanted.id ORDER BY status = 'ROLLED_BACK' LIMIT 1`

const reportsSQL = `
SELECT s.id::text, topic, key, status, created_at, attempts, coalesce(last_error, ''), coalesce(blocked_by::text, ''),
    coalesce(nullif(headers, 'null'), '{}'), octet_length(payload), substr(payload, 1, $2)
FROM unnest($1::uuid[]) WITH ORDINALITY wanted (id, place), LATERAL (` + statusSQL + `) s
ORDER BY place`

func (o *Operator) reports(ctx context.Context, ids []pgtype.UUID) ([]MessageReport, error) {
	return list[MessageReport](ctx, o.db, reportsSQL, ids, previewBytes)
}

// Inspection is a message with its history.
type Inspection struct {
	MessageReport
	// Obstacle says why it is not sent, or is empty.
	Obstacle string         `json:"obstacle"`
	Timeline []TimelineStep `json:"timeline"`
}

const timelineSQL = `
SELECT steps.* FROM (SELECT $1::uuid AS id) wanted, LATERAL (` + statusSQL + `) m, LATERAL (
    SELECT at, step, coalesce(detail, '') FROM @schema@.half_timeline(m.producer_group, m.transaction_id)
    WHERE step NOT IN ('sent', 'dead', 'discarded')
    UNION ALL
    SELECT m.created_at, 'written', coalesce('a replay of ' || (SELECT replay_of FROM @schema@.message WHERE id = $1), '')
    WHERE m.transaction_id IS NULL
    UNION ALL
    SELECT m.deliver_at, 'due', '' WHERE m.deliver_at IS NOT NULL
    UNION ALL
    SELECT retry_at, 'next attempt', '' FROM @schema@.parked JOIN @schema@.hold USING (strand) WHERE id = $1 AND m.status = 'RETRYING'
    UNION ALL
    SELECT done_at, lower(outcome), coalesce('sink ' || sink, '') FROM @schema@.finished WHERE id = $1
) steps ORDER BY 1`

// Inspect reads one message.
func (o *Operator) Inspect(ctx context.Context, id string) (Inspection, error) {
	uuid, err := parseID(id)
	if err != nil {
		return Inspection{}, err
	}
	found, err := o.reports(ctx, []pgtype.UUID{uuid})
	if err != nil {
		return Inspection{}, err
	}
	if len(found) == 0 {
		return Inspection{}, fmt.Errorf("%w: no message has the id %s; it may have been cleaned up", ErrNotFound, id)
	}
	inspection := Inspection{MessageReport: found[0]}
	if inspection.Timeline, err = list[TimelineStep](ctx, o.db, timelineSQL, uuid); err == nil {
		inspection.Obstacle, err = o.obstacleOf(ctx, found[0])
	}
	return inspection, err
}

func (o *Operator) obstacleOf(ctx context.Context, message MessageReport) (string, error) {
	switch message.Status {
	case "BLOCKED":
		head, err := o.Inspect(ctx, message.BlockedBy)
		return fmt.Sprintf("it waits behind %s, which is %s: %s", head.ID, head.Status, head.Obstacle), err
	case "DEAD":
		return "the broker refused it for good (" + message.LastError + "); retry or discard it", nil
	case "SCHEDULED":
		return "it is not due yet", nil
	case "HALF", "UNRESOLVED":
		return "its half transaction is undecided", nil
	case "PENDING", "RETRYING":
		return o.outageFor(ctx, message)
	}
	return "", nil
}

func (o *Operator) outageFor(ctx context.Context, message MessageReport) (string, error) {
	var relays []Heartbeat
	var paused []Pause
	err := o.db.transact(ctx, func(_ context.Context, tx *transaction) error {
		queueList(tx, &relays, relaysSQL)
		queueList(tx, &paused, pausesSQL)
		return nil
	})
	live := slices.IndexFunc(relays, func(r Heartbeat) bool { return r.Live })
	switch {
	case slices.Contains(paused, Pause{"topic", message.Topic}):
		return "its topic is paused", err
	case live < 0:
		return "no relay is running", err
	case message.LastError != "":
		return message.LastError, err
	}
	for _, sink := range relays[live].Sinks {
		if slices.Contains(paused, Pause{"sink", sink.Name}) {
			return fmt.Sprintf("the sink %q is paused", sink.Name), err
		} else if sink.Error != "" {
			return fmt.Sprintf("the sink %q is down: %s", sink.Name, sink.Error), err
		}
	}
	return "it waits for its turn", err
}

// The first unsent messages matter most, and the last finished ones.
const keySQL = `
WITH key AS MATERIALIZED (SELECT @schema@.strand_of($1, $2, NULL) AS strand)
SELECT array_agg(id::text ORDER BY stage, at, seq) FROM (
    (SELECT id, 1, done_at, seq FROM (
        SELECT id, done_at, seq FROM @schema@.done WHERE strand = (TABLE key)
        UNION ALL
        SELECT id, done_at, seq FROM @schema@.receipt, LATERAL (
            SELECT * FROM @schema@.queue WHERE seq BETWEEN first_seq AND last_seq AND strand = (TABLE key) OFFSET 0) q
        WHERE last_seq <@ (SELECT numbers FROM @schema@.lane WHERE lane = @schema@.lane_of((TABLE key)))
    ) finished WHERE done_at > now() - $3::interval ORDER BY 3 DESC, 4 DESC LIMIT $4)
    UNION ALL
    (SELECT id, 2, NULL, position FROM @schema@.parked WHERE strand = (TABLE key) ORDER BY position LIMIT $4)
    UNION ALL
    (SELECT id, 3, NULL, seq FROM @schema@.pending WHERE lane = @schema@.lane_of((TABLE key)) AND strand = (TABLE key) ORDER BY seq LIMIT $4)
    UNION ALL
    (SELECT id, 4, deliver_at, seq FROM @schema@.scheduled WHERE strand = (TABLE key) ORDER BY 3, 4 LIMIT $4)
    UNION ALL
    (SELECT id, 5, NULL, position FROM @schema@.half_message WHERE (topic, key) = ($1, $2) ORDER BY position DESC LIMIT $4)
) found (id, stage, at, seq)`

// InspectKey reads a key's messages in their order: up to 10 in each queue, and the last 10 that
// finished within since.
func (o *Operator) InspectKey(ctx context.Context, topic, key string, since time.Duration) ([]Inspection, error) {
	ids, err := surveyValue[[]string](ctx, o.db, keySQL, topic, key, since, 10)
	var found []Inspection
	for _, id := range ids {
		inspection, err := o.Inspect(ctx, id)
		if err == nil {
			found = append(found, inspection)
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: the key has no unsent message, and none that finished within %v", ErrNotFound, since)
	}
	return found, err
}
