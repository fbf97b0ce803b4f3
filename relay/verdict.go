package relay

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/sinks"
)

const (
	longestRetryDelay = time.Minute
	// A key whose part of a topic is unavailable waits this long, so that the others get their turn.
	unavailableDelay = 500 * time.Millisecond
)

// verdict is what a turn does with its entries. Those in neither list stay where they are.
type verdict struct {
	finished []*entry
	// parked are the failed entries and all behind them in their strands.
	parked []*entry
	holds  []hold
}

// hold is the state of a strand whose first unsent message is head.
type hold struct {
	head     *entry
	attempts int
	delay    time.Duration
	dead     bool
}

// judge holds the retry policy. Only a strand's acknowledged prefix is finished, whatever a sink
// says of later messages.
func judge(entries []entry) verdict {
	v := verdict{finished: make([]*entry, 0, len(entries))}
	// For each strand that has stopped: whether the rest of it is parked.
	stopped := map[strand]bool{}
	for i := range entries {
		e := &entries[i]
		parks, behind := stopped[e.strand]
		switch {
		case e.topic == nil:
			v.finished = append(v.finished, e)
			continue
		case behind:
		case e.held:
			parks = true
			v.holds = append(v.holds, hold{head: e})
		case e.result.Outcome == sinks.Acked, e.result.Outcome == sinks.Rejected && e.topic.skipDead:
			v.finished = append(v.finished, e)
			continue
		case e.result.Outcome != sinks.NotSent:
			parks = true
			v.holds = append(v.holds, holdAfterFailure(e))
		}
		if stopped[e.strand] = parks; parks {
			v.parked = append(v.parked, e)
		}
	}
	return v
}

func holdAfterFailure(e *entry) hold {
	if e.unavailable() {
		return hold{head: e, attempts: e.attempts, delay: unavailableDelay}
	}
	attempts := e.attempts + 1
	return hold{head: e, attempts: attempts, delay: backoff(attempts, longestRetryDelay), dead: e.result.Outcome == sinks.Rejected}
}

// announce logs a committed verdict's failures, and wakes the retry workers that it gave work to.
func (r *Relay) announce(v verdict) {
	fields := func(e *entry) []zap.Field {
		return []zap.Field{zap.String("id", e.message.ID), zap.String("topic", e.topic.name), zap.Error(e.result.Err)}
	}
	for _, e := range v.finished {
		if e.result.Outcome == sinks.Rejected {
			r.log.Error("message is DEAD; its key goes on without it", fields(e)...)
		} else if e.half != nil {
			r.noteHalfStep(*e.half, HalfStep{Step: "sent"}, zap.String("id", e.message.ID))
		}
	}
	unrouted := map[*topicInfo]bool{}
	for _, h := range v.holds {
		switch e := h.head; {
		case h.dead:
			r.log.Error(`message is DEAD and blocks its key; see "outbox-relay dead"`, fields(e)...)
		case e.result.Outcome == sinks.Retry:
			r.log.Warn("message failed and will be tried again", fields(e)...)
		case errors.Is(e.result.Err, errNoRoute) && !unrouted[e.topic]:
			unrouted[e.topic] = true
			r.log.Warn("messages wait for a route", zap.String("topic", e.topic.name))
		case e.held && e.topic.outlet != nil:
			e.topic.outlet.holdsDue.raise()
		}
	}
}
