package relay

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"go.uber.org/zap"
)

// Housekeeping is done by one relay at a time. The zero value has the defaults.
type Housekeeping struct {
	Retention Retention
	// CleanupSchedule has five or six cron fields, and is hourly by default. Sent messages with a
	// retention under an hour are also cleaned up every 10 s.
	CleanupSchedule string
	// MonitorSchedule is each minute by default.
	MonitorSchedule string
	// Location is the time zone of the schedules, UTC by default.
	Location *time.Location
	// Alert, if set, is called whenever the monitor finds something.
	Alert func(context.Context, Alert) error
}

// Alert is what the monitor found.
type Alert struct {
	// Text is one line for people.
	Text string `json:"text"`
	Backlog
	Trouble
}

type chore struct {
	name     string
	schedule cron.Schedule
	run      func(context.Context) error
}

func (r *Relay) chores() ([]chore, error) {
	settings, operator := r.config.Housekeeping, &Operator{r.db}
	cleanup, cleanupErr := parseSchedule(cmp.Or(settings.CleanupSchedule, "@hourly"))
	monitor, monitorErr := parseSchedule(cmp.Or(settings.MonitorSchedule, "* * * * *"))
	if kept := settings.Retention; min(kept.Sent, kept.Logs, kept.Inbox) < 0 {
		return nil, errors.New("a retention cannot be negative")
	}
	sweeping := func(sweeps []sweep) func(context.Context) error {
		return func(ctx context.Context) error {
			counts, err := operator.sweep(ctx, sweeps, Bulk{})
			for kind, count := range counts {
				if count > 0 {
					r.log.Info("cleaned up", zap.String("kind", kind), zap.Int("count", count))
				}
			}
			return err
		}
	}
	sweeps := settings.Retention.sweeps()
	chores := []chore{{"cleanup", cleanup, sweeping(sweeps)}, {"monitor", monitor, r.monitor}}
	if sweeps[0].age < time.Hour {
		chores[0].run = sweeping(sweeps[1:])
		chores = append(chores, chore{"cleanup of sent messages", cron.Every(10 * time.Second), sweeping(sweeps[:1])})
	}
	return chores, cmp.Or(cleanupErr, monitorErr)
}

func parseSchedule(text string) (cron.Schedule, error) {
	// The library panics on some forms of this prefix.
	if strings.Contains(text, "TZ=") {
		return nil, fmt.Errorf("schedule %q: the time zone is a setting of its own", text)
	}
	schedule, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(text)
	if err == nil && schedule.Next(time.Now()).IsZero() {
		err = errors.New("that day never comes")
	}
	if err != nil {
		return nil, fmt.Errorf("schedule %q: %w", text, err)
	}
	return schedule, nil
}

const (
	// Relays' clocks differ, so a start within half a period counts as the same occasion.
	takeChoreSQL = `
WITH taken AS (
    INSERT INTO @schema@.chore AS c VALUES ($1, $2, now(), now() + $3::interval)
    ON CONFLICT (name) DO UPDATE SET relay = $2, started_at = now(), busy_until = excluded.busy_until
    WHERE c.busy_until <= now() AND c.started_at < now() - $4::interval / 2 RETURNING 1
)
SELECT EXISTS (TABLE taken)`

	keepChoreSQL = `
WITH kept AS (UPDATE @schema@.chore SET busy_until = now() + $3::interval WHERE name = $1 AND relay = $2 RETURNING 1)
SELECT EXISTS (TABLE kept)`
)

func (r *Relay) keepDoing(ctx context.Context, c chore) {
	location := cmp.Or(r.config.Housekeeping.Location, time.UTC)
	for {
		next := c.schedule.Next(time.Now().In(location))
		if !sleep(ctx, time.Until(next)) {
			return
		}
		if !r.standing.Load().live {
			continue
		}
		if err := r.doAlone(ctx, c, c.schedule.Next(next).Sub(next)); err != nil && ctx.Err() == nil {
			r.log.Warn("housekeeping failed, and is left to its next time", zap.String("chore", c.name), zap.Error(err))
		}
	}
}

// doAlone runs a chore for as long as it can renew its lease, unless another relay has it.
func (r *Relay) doAlone(ctx context.Context, c chore, period time.Duration) error {
	holder, lease := rand.Text(), 2*r.config.TurnTimeout
	if taken, err := queryValue[bool](ctx, r.db, takeChoreSQL, c.name, holder, lease, period); !taken {
		return err
	}
	working, stop := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() {
		defer stop()
		result <- c.run(working)
	}()
	for sleep(working, lease/4) {
		if kept, _ := queryValue[bool](working, r.db, keepChoreSQL, c.name, holder, lease); !kept {
			stop()
		}
	}
	err := <-result
	_, _ = queryValue[bool](ctx, r.db, keepChoreSQL, c.name, holder, time.Duration(0)) // otherwise the lease runs out
	return err
}

func (r *Relay) monitor(ctx context.Context) error {
	view, err := (&Operator{r.db}).Overview(ctx)
	if err != nil || view.Overdue+view.HalfOverdue+view.Dead+view.Unresolved == 0 {
		return err
	}
	r.log.Warn(`delivery needs attention; see "outbox-relay doctor"`, zap.Int("overdue", view.Overdue), zap.Int("dead", view.Dead),
		zap.Int("half_overdue", view.HalfOverdue), zap.Int("unresolved", view.Unresolved), zap.Float64("oldest_seconds", view.OldestSeconds))
	if r.config.Housekeeping.Alert == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.config.TurnTimeout)
	defer cancel()
	return r.config.Housekeeping.Alert(ctx, Alert{
		fmt.Sprintf("outbox %s: %d messages and %d half transactions have waited over %v; %d are DEAD and %d UNRESOLVED",
			r.db.schema, view.Overdue, view.HalfOverdue, overdueAfter, view.Dead, view.Unresolved),
		view.Backlog, view.Trouble,
	})
}
