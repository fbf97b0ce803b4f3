package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/sinks"
)

const (
	pingTimeout = 5 * time.Second
	// A sink that takes this long is served by retry turns alone, where it delays no other sink.
	slowPublish = 500 * time.Millisecond
)

var (
	errNotReached = errors.New("the sink has not been reached yet")
	errSlowSink   = errors.New("the sink is slow, so its messages wait apart")
)

// outlet is a sink and what this relay has learnt of its health.
type outlet struct {
	name        string
	sink        sinks.Sink
	hasSiblings bool
	log         *zap.Logger
	// suspected wakes watch, and holdsDue wakes the outlet's retry worker.
	suspected, holdsDue signal

	mutex       sync.Mutex
	down        error
	failedPings int
	slow        bool
	outages     map[string]topicOutage
	results     map[sinks.Outcome]uint64
}

// topicOutage spares a topic all traffic but one probe at a time.
type topicOutage struct {
	cause    error
	failures int
	probeAt  time.Time
}

func newOutlet(name string, sink sinks.Sink, hasSiblings bool, log *zap.Logger) *outlet {
	return &outlet{
		name: name, sink: sink, hasSiblings: hasSiblings, log: log.With(zap.String("sink", name)),
		suspected: newSignal(), holdsDue: newSignal(),
		down: errNotReached, outages: map[string]topicOutage{}, results: map[sinks.Outcome]uint64{},
	}
}

func (o *outlet) failure() error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.down
}

func (o *outlet) status() SinkStatus {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return SinkStatus{Err: o.down, UnavailableTopics: len(o.outages), Results: maps.Clone(o.results)}
}

// obstacle says why a lane turn should park a topic's messages untried, or is nil.
func (o *outlet) obstacle(topic string) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	switch outage, unavailable := o.outages[topic]; {
	case o.down != nil:
		return o.down
	case unavailable:
		return outage.cause
	case o.slow:
		return errSlowSink
	}
	return nil
}

// retryPlan says whether a retry turn may run for a topic, and whether only as a probe.
func (o *outlet) retryPlan(topic string) (allowed, probe bool) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	outage, unavailable := o.outages[topic]
	return o.down == nil && !time.Now().Before(outage.probeAt), unavailable
}

// forgetStaleOutages drops those whose messages other relays have since delivered.
func (o *outlet) forgetStaleOutages() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	maps.DeleteFunc(o.outages, func(_ string, outage topicOutage) bool { return time.Since(outage.probeAt) > time.Minute })
}

// publish sends the entries, gives each its result, and learns from them.
func (o *outlet) publish(ctx context.Context, batch *turn, entries []*entry) {
	messages := batch.messagesOf(entries)
	start := time.Now()
	results := o.sink.Publish(ctx, messages)
	if len(results) != len(entries) {
		o.suspect(fmt.Errorf("the sink gave %d results for %d messages", len(results), len(entries)))
		return
	}
	took := time.Since(start)
	var counts [256]uint64
	// A topic's value is nil once the broker has judged any of its messages.
	outages := map[*topicInfo]error{}
	for i, e := range entries {
		e.result = results[i]
		counts[e.result.Outcome]++
		if e.result.Outcome == sinks.NotSent {
			continue
		}
		if e.result.Outcome != sinks.Acked && e.result.Err == nil {
			e.result.Err = errors.New(e.result.Outcome.String())
		}
		if !e.unavailable() {
			outages[e.topic] = nil
		} else if _, seen := outages[e.topic]; !seen {
			outages[e.topic] = e.result.Err
		}
		if e.result.Outcome == sinks.SinkUnavailable && counts[sinks.SinkUnavailable] == 1 {
			o.suspect(e.result.Err)
		}
	}
	o.learn(outages, counts[:], took)
}

func (o *outlet) learn(outages map[*topicInfo]error, counts []uint64, took time.Duration) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for outcome, count := range counts {
		if count > 0 {
			o.results[sinks.Outcome(outcome)] += count
		}
	}
	o.slow = o.hasSiblings && (took > slowPublish || o.slow && took > slowPublish/2)
	for topic, cause := range outages {
		outage, known := o.outages[topic.name]
		switch {
		case cause != nil:
			if !known {
				o.log.Warn("topic unavailable; its messages wait", zap.String("topic", topic.name), zap.Error(cause))
			}
			// Many topics share a budget of 200 probes a second.
			longest := max(5*time.Second, time.Duration(len(o.outages))*5*time.Millisecond)
			o.outages[topic.name] = topicOutage{cause, outage.failures + 1, time.Now().Add(backoff(outage.failures+1, longest))}
		case known:
			o.log.Info("topic available again", zap.String("topic", topic.name))
			delete(o.outages, topic.name)
		}
	}
}

// suspect stops all publishing to the sink until a ping passes.
func (o *outlet) suspect(cause error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.down = cause
	o.suspected.raise()
}

// watch pings a sink that is down. That happens outside any turn, so it holds nothing up.
func (o *outlet) watch(ctx context.Context) {
	for pause := time.Duration(0); o.suspected.wait(ctx, pause); {
		pause = time.Hour
		if o.failure() == nil {
			continue
		}
		if failures := o.ping(ctx); failures > 0 {
			pause = backoff(failures, 2*time.Second)
		}
	}
}

// ping returns the number of pings in a row that have failed.
func (o *outlet) ping(ctx context.Context) int {
	attempt, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	err := o.sink.Ping(attempt)
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.down = err
	switch {
	case err != nil:
		if o.failedPings++; o.failedPings == 1 && ctx.Err() == nil {
			o.log.Warn("sink unavailable; its messages wait", zap.Error(err))
		}
	case o.failedPings > 0:
		o.log.Info("sink available again")
		o.failedPings = 0
		clear(o.outages)
		o.holdsDue.raise()
	}
	return o.failedPings
}
