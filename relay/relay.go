package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// Config needs only DatabaseURL and one sink.
type Config struct {
	// DatabaseURL reaches the primary, directly or through a pooler in transaction mode.
	DatabaseURL string
	// Schema holds the outbox. The default is "outbox".
	Schema schema.Name
	// Sinks are the brokers, by name. The caller closes them after Run.
	Sinks map[string]sinks.Sink
	// Routes choose each topic's sink; the first match wins. One sink needs none.
	Routes []Route
	// Workers is the number of lane turns at once. The default, 2, lets one publish while the
	// other is in the database. A relay opens at most one connection per worker and per sink.
	Workers int
	// TurnTimeout is how long a relay may keep its locks, 15 s by default. Half of it is the
	// deadline for a publish.
	TurnTimeout time.Duration
	// Housekeeping cleans up, and reports what is overdue.
	Housekeeping Housekeeping
	// Logger is silent by default.
	Logger *zap.Logger
}

// Relay publishes one outbox.
type Relay struct {
	config       Config
	log          *zap.Logger
	db           *database
	outlets      map[string]*outlet
	routes       routeTable
	poller       poller
	sawGap       signal
	halfSteps    halfStepCounts
	housekeeping []chore
	// standing is replaced at each heartbeat.
	standing atomic.Pointer[standing]
}

// These are worth preparing. Each runs with its plan pinned, so a cached plan cannot go bad.
var frequentStatements = []string{
	waitingLanesSQL, claimLanesSQL, readLanesSQL, advanceSQL,
	endOverdueSQL, stillUsableSQL, reportSQL, takeOverSQL, standingSQL, pausesSQL, forgetRelaysSQL,
}

// New checks the settings. It makes no connection.
func New(config Config) (*Relay, error) {
	config.Workers = cmp.Or(config.Workers, 2)
	config.TurnTimeout = cmp.Or(config.TurnTimeout, defaultTurnTimeout)
	switch {
	case len(config.Sinks) == 0:
		return nil, errors.New("there is no sink")
	case config.Workers < 1 || config.Workers > laneCount:
		return nil, fmt.Errorf("workers must be 1 to %d", laneCount)
	case config.TurnTimeout < time.Second || config.TurnTimeout > 10*time.Minute:
		return nil, errors.New("the turn timeout must be 1s to 10m")
	}
	r := &Relay{
		config:    config,
		log:       cmp.Or(config.Logger, zap.NewNop()),
		outlets:   map[string]*outlet{},
		poller:    poller{token: make(chan struct{}, 1)},
		sawGap:    newSignal(),
		halfSteps: halfStepCounts{counts: map[HalfStep]uint64{unresolved: 0}},
	}
	r.standing.Store(&standing{err: errors.New("the relay has not reached the database yet")})
	for name, sink := range config.Sinks {
		r.outlets[name] = newOutlet(name, sink, len(config.Sinks) > 1, r.log)
	}
	var err error
	if r.routes, err = compileRoutes(config.Routes, r.outlets); err != nil {
		return nil, err
	}
	r.db, err = newDatabase(config.DatabaseURL, config.Schema, config.Workers+len(config.Sinks), config.TurnTimeout,
		frequentStatements...)
	if err == nil {
		r.housekeeping, err = r.chores()
	}
	return r, err
}

// Run relays until ctx ends, finishes the turns in flight, and returns nil. It waits out any
// outage, also at the start. It fails only if the outbox is unusable when it first reaches it.
// Call it once.
func (r *Relay) Run(ctx context.Context) error {
	if err := r.db.open(ctx); err != nil {
		return err
	}
	defer r.db.pool.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var duties, firstPings sync.WaitGroup
	for _, out := range r.outlets {
		firstPings.Go(func() { out.ping(ctx) })
	}
	firstPings.Wait()
	r.poller.sawWork(0) // a start is no silence
	for _, out := range r.outlets {
		duties.Go(func() { out.watch(ctx) })
		duties.Go(func() { r.workHolds(ctx, out) })
	}
	for range r.config.Workers {
		duties.Go(func() { r.workLanes(ctx) })
	}
	duties.Go(func() { r.keepHorizon(ctx) })
	duties.Go(func() { r.keepSchedule(ctx) })
	duties.Go(func() { r.followHalfSteps(ctx) })
	for _, c := range r.housekeeping {
		duties.Go(func() { r.keepDoing(ctx, c) })
	}

	me := newMember(r)
	err := me.keepBeating(ctx)
	stop()
	duties.Wait()
	me.leave(ctx)
	return err
}

// active reports that this relay may publish and has somewhere to publish to.
func (r *Relay) active() bool {
	now := r.standing.Load()
	for _, out := range r.outlets {
		if out.failure() == nil && now.pauseOf("", out) == nil {
			return now.live
		}
	}
	return false
}

func (r *Relay) outletsUp() (count int) {
	for _, out := range r.outlets {
		if out.failure() == nil {
			count++
		}
	}
	return count
}
