package relay

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const (
	shortestPoll = time.Millisecond
	longestPoll  = 50 * time.Millisecond
	// An outbox that has been silent this long is polled a fifth as often.
	longSilence = time.Minute
	// Under heavy traffic a longer pause gathers larger batches, which leaves the database to
	// the application. It grows by shortestPoll for each 500 messages a second past 500.
	busiestPoll = 10 * time.Millisecond
	ratePerStep = 500
)

// poller lets one idle worker at a time look for work: often just after traffic, seldom in silence.
type poller struct {
	token chan struct{}
	// lastWork is in Unix nanoseconds.
	lastWork atomic.Int64
	// rate is the number of messages in the last whole second, and counted that in this one.
	rate, counted atomic.Int64
	// busyLanes has a bit for each lane that a worker of this relay holds.
	busyLanes atomic.Uint32
}

func (p *poller) sawWork(messages int) {
	now := time.Now()
	if elapsed := now.Unix() - p.lastWork.Swap(now.UnixNano())/1e9; elapsed > 0 {
		p.rate.Store(p.counted.Swap(0) / elapsed)
	}
	p.counted.Add(int64(messages))
}

func (p *poller) silence() time.Duration { return time.Since(time.Unix(0, p.lastWork.Load())) }

// relaxed stretches a pause after a long silence.
func (p *poller) relaxed(pause time.Duration) time.Duration {
	if p.silence() > longSilence {
		return 5 * pause
	}
	return pause
}

func (p *poller) pause() time.Duration {
	gathering := min(time.Duration(p.rate.Load()/ratePerStep)*shortestPoll, busiestPoll)
	return p.relaxed(min(max(p.silence()/32, gathering, shortestPoll), longestPoll))
}

// holding marks lanes as busy until release is called.
func (p *poller) holding(lanes []int16) (release func()) {
	var bits uint32
	for _, lane := range lanes {
		bits |= 1 << lane
	}
	p.busyLanes.Or(bits)
	return func() { p.busyLanes.And(^bits) }
}

const waitingLanesSQL = `SELECT @schema@.waiting_lanes()`

// waitingLanes lists the lanes with pending rows, longest wait first. It takes no lock, so an
// idle relay writes nothing.
func (r *Relay) waitingLanes(ctx context.Context) ([]int16, error) {
	if !r.active() {
		return nil, nil
	}
	lanes, err := queryValue[[]int16](ctx, r.db, waitingLanesSQL)
	busy := r.poller.busyLanes.Load()
	return slices.DeleteFunc(lanes, func(lane int16) bool { return busy&(1<<lane) != 0 }), err
}

// awaitLanes polls until some lane is waiting.
func (r *Relay) awaitLanes(ctx context.Context) ([]int16, error) {
	select {
	case r.poller.token <- struct{}{}:
		defer func() { <-r.poller.token }()
	case <-ctx.Done():
	}
	for sleep(ctx, r.poller.pause()) {
		if lanes, err := r.waitingLanes(ctx); err != nil || len(lanes) > 0 {
			return lanes, err
		}
	}
	return nil, ctx.Err()
}
