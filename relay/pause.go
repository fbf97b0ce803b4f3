package relay

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// Pause keeps the messages of a topic or a sink waiting. It uses no attempts.
type Pause struct {
	// Kind is "topic" or "sink".
	Kind string `json:"kind"`
	Name string `json:"name"`
}

const pausesSQL = `SELECT kind, name FROM @schema@.pause ORDER BY kind, name`

// pauseOf says which pause stands in a topic's way, or is nil.
func (s *standing) pauseOf(topic string, out *outlet) error {
	for _, pause := range s.paused {
		if pause == (Pause{"topic", topic}) || pause == (Pause{"sink", out.name}) {
			return fmt.Errorf("it was parked while the %s was paused", pause.Kind)
		}
	}
	return nil
}

const (
	knownSinkSQL = `SELECT EXISTS (SELECT FROM @schema@.relay WHERE sinks @> jsonb_build_array(jsonb_build_object('name', $1::text)))`
	pauseSQL     = `INSERT INTO @schema@.pause (kind, name) VALUES ($1, $2) ON CONFLICT DO NOTHING`
	resumeSQL    = `WITH lifted AS (DELETE FROM @schema@.pause WHERE (kind, name) = ($1, $2) RETURNING 1) SELECT EXISTS (TABLE lifted)`
	allHeardSQL  = `SELECT NOT EXISTS (SELECT FROM @schema@.relay WHERE expires_at > now() AND seen_at <= $1)`
)

// Pause returns once every relay has heard of it. Only a batch that was already in flight can
// still arrive.
func (o *Operator) Pause(ctx context.Context, pause Pause) error {
	if err := o.checkPause(ctx, pause); err != nil {
		return err
	}
	err := o.db.decide(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(pauseSQL, pause.Kind, pause.Name)
		return nil
	})
	if err != nil {
		return err
	}
	// A relay has acted on one heartbeat's news by the time it sends the next.
	return cmp.Or(o.awaitHeartbeats(ctx), o.awaitHeartbeats(ctx))
}

func (o *Operator) awaitHeartbeats(ctx context.Context) error {
	since, err := queryValue[time.Time](ctx, o.db, `SELECT now()`)
	for heard := false; err == nil && !heard && sleep(ctx, 50*time.Millisecond); {
		heard, err = queryValue[bool](ctx, o.db, allHeardSQL, since)
	}
	return cmp.Or(err, ctx.Err())
}

func (o *Operator) checkPause(ctx context.Context, pause Pause) error {
	if pause.Kind != "topic" && pause.Kind != "sink" || pause.Name == "" {
		return fmt.Errorf("%w: a pause is of a topic or a sink, by its name", ErrInvalid)
	}
	known, err := queryValue[bool](ctx, o.db, knownSinkSQL, pause.Name)
	if err == nil && pause.Kind == "sink" && !known {
		return fmt.Errorf("%w: no running relay has a sink named %q", ErrNotFound, pause.Name)
	}
	return err
}

// Resume lifts a pause.
func (o *Operator) Resume(ctx context.Context, pause Pause) error {
	return o.change(ctx, fmt.Errorf("%w: the %s %q is not paused", ErrNotFound, pause.Kind, pause.Name), resumeSQL, pause.Kind, pause.Name)
}
