package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/errtext"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// Severity grades a finding.
type Severity string

const (
	// Problem stops or endangers delivery now.
	Problem Severity = "problem"
	// Warning may become a problem.
	Warning Severity = "warning"
	// Unchecked means that the check itself failed.
	Unchecked Severity = "unchecked"
)

// Finding is a cause and its cure. Names in its texts are quoted, so they are safe in a terminal.
type Finding struct {
	Severity Severity `json:"severity"`
	Check    string   `json:"check"`
	Cause    string   `json:"cause"`
	Cure     string   `json:"cure"`
}

// checkup is one run of Doctor.
type checkup struct {
	*Operator
	view     Overview
	findings []Finding
}

func (c *checkup) add(severity Severity, check, cause, cure string) {
	c.findings = append(c.findings, Finding{severity, check, cause, c.db.schema.Expand(cure)})
}

// Doctor looks for all that stands in delivery's way. Call it in the relay's role. With sinks
// and routes it asks the brokers itself, and otherwise goes by what the relays report. It reads
// every message's id. It fails only if it cannot reach the database.
func (o *Operator) Doctor(ctx context.Context, brokers map[string]sinks.Sink, routes []Route) ([]Finding, error) {
	c := &checkup{Operator: o, findings: []Finding{}}
	err := o.db.withConn(ctx, func(ctx context.Context, conn *pgxpool.Conn) error { return schema.Check(ctx, conn, o.db.schema) })
	switch {
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		c.add(Problem, "read-only", "the server is a standby, or has default_transaction_read_only on",
			"point the database URL at the primary, or list both hosts in it")
	case errors.Is(err, schema.ErrUnusable):
		cause, cure, _ := strings.Cut(strings.TrimPrefix(errtext.Of(err), schema.ErrUnusable.Error()+": "), "; ")
		c.add(Problem, "schema", cause, cure)
	case err != nil:
		return nil, err
	default:
		c.run(ctx, "grants", c.grants)
	}
	if len(c.findings) > 0 {
		return c.findings, nil
	}
	c.run(ctx, "triggers", c.triggers)
	c.run(ctx, "state", c.statelessMessages)
	c.run(ctx, "vacuum", c.vacuumBlockers)
	c.run(ctx, "delivery", c.delivery)
	if len(brokers) > 0 {
		c.run(ctx, "sinks", func(ctx context.Context) error { return c.brokers(ctx, brokers, routes) })
	}
	slices.SortStableFunc(c.findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return c.findings, nil
}

func (c *checkup) run(ctx context.Context, name string, check func(context.Context) error) {
	if err := check(ctx); err != nil {
		c.add(Unchecked, name, errtext.Of(err), "")
	}
}

func (c *checkup) delivery(ctx context.Context) (err error) {
	if c.view, err = c.Overview(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.view.Relays, func(r Heartbeat) bool { return r.Live }) {
		c.add(Problem, "relays", "no relay is running", `start "outbox-relay run"`)
	}
	for _, relay := range c.view.Relays {
		if !relay.Live {
			c.add(Warning, "relays", fmt.Sprintf("the relay on %q stands by, since others have newer routes", relay.Host), "give all relays the same routes and sinks")
		}
		for _, sink := range relay.Sinks {
			if sink.Error != "" {
				c.add(Problem, "sink", fmt.Sprintf("the relay on %q cannot reach the sink %q: %s", relay.Host, sink.Name, sink.Error), sinkCure)
			}
		}
	}
	for _, pause := range c.view.Paused {
		c.add(Warning, "paused", fmt.Sprintf("the %s %q is paused", pause.Kind, pause.Name), fmt.Sprintf("outbox-relay resume %s NAME", pause.Kind))
	}
	c.stuckKeys()
	if c.view.Unresolved > 0 {
		c.add(Problem, "half", fmt.Sprintf("%d half transactions are UNRESOLVED", c.view.Unresolved),
			`see "outbox-relay half list", and commit or roll back each`)
	} else if c.view.HalfOverdue > 0 {
		c.add(Problem, "half", fmt.Sprintf("%d half transactions have been undecided for over %v", c.view.HalfOverdue, overdueAfter),
			`see "outbox-relay half list"; their group needs a checker that answers, under producer_groups`)
	}
	return nil
}

const sinkCure = "bring the broker up, or mend the sink's URL or credentials; delivery then resumes by itself"

// stuckKeys gives one example for each topic and status.
func (c *checkup) stuckKeys() {
	shown := map[[2]string]bool{}
	for _, message := range c.view.Stuck {
		kind := [2]string{message.Topic, message.Status}
		if shown[kind] || message.Error == "" {
			continue
		}
		shown[kind] = true
		if message.Status == "DEAD" {
			c.add(Problem, "dead", fmt.Sprintf("message %s of topic %q is DEAD and blocks %d more: %s (%d DEAD in all)", message.ID, message.Topic, message.Blocks, message.Error, c.view.Dead),
				fmt.Sprintf(`remove the cause and run "outbox-relay dead retry %s", or else "outbox-relay dead discard %[1]s"`, message.ID))
		} else {
			c.add(Warning, "held", fmt.Sprintf("messages of topic %q wait: %s", message.Topic, message.Error), "remove that cause; they are tried again by themselves")
		}
	}
}
