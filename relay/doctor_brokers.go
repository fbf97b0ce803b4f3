package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/internal/errtext"
	"github.com/outboxrelay/outbox-relay/sinks"
)

// Generated ids rise with time, so this samples the latest messages.
const recentTopicsSQL = `SELECT array_agg(DISTINCT topic) FROM (SELECT topic FROM @schema@.message ORDER BY id DESC LIMIT 100) latest`

func (c *checkup) brokers(ctx context.Context, brokers map[string]sinks.Sink, routes []Route) error {
	outlets := map[string]*outlet{}
	for _, name := range slices.Sorted(maps.Keys(brokers)) {
		outlets[name] = newOutlet(name, brokers[name], false, zap.NewNop())
		if outlets[name].ping(ctx) > 0 {
			c.add(Problem, "sink", fmt.Sprintf("the sink %q cannot be reached from here: %s", name, errtext.Of(outlets[name].failure())), sinkCure)
		}
	}
	table, routesErr := compileRoutes(routes, outlets)
	topics, topicsErr := queryValue[[]string](ctx, c.db, recentTopicsSQL)
	limit, limitErr := queryValue[int](ctx, c.db, `SELECT @schema@.max_payload_bytes()`)
	if err := errors.Join(routesErr, topicsErr, limitErr); err != nil {
		return err
	}
	for _, backlog := range c.view.Topics {
		topics = append(topics, backlog.Topic)
	}
	tightest, tightestTopic := limit, ""
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if bytes, known := c.topic(ctx, topic, table.target(topic)); known && bytes < tightest {
			tightest, tightestTopic = bytes, topic
		}
	}
	if tightest < limit {
		const roomForHeaders = 20 << 10
		c.add(Warning, "size", fmt.Sprintf("the broker takes %d bytes on topic %q, but the outbox %d, so a large message would become DEAD", tightest, tightestTopic, limit),
			fmt.Sprintf("raise the broker's limit, or as the outbox's owner run SELECT @schema@.set_max_payload_bytes(%d)", max(tightest-roomForHeaders, tightest/2)))
	}
	return nil
}

func (c *checkup) topic(ctx context.Context, topic string, to target) (maxBytes int, known bool) {
	if to.outlet == nil {
		c.add(Problem, "route", fmt.Sprintf("no route matches the topic %q", topic), "add one under routes")
		return 0, false
	}
	inspector, can := to.outlet.sink.(sinks.Inspector)
	if !can || to.outlet.failure() != nil {
		return 0, false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	maxBytes, err := inspector.MaxMessageBytes(ctx, to.topic)
	for _, kind := range []error{sinks.ErrNoTopic, sinks.ErrTopicName} {
		if errors.Is(err, kind) {
			// Until a relay has tried, the sink may yet create it.
			tried := slices.ContainsFunc(c.view.Topics, func(backlog TopicBacklog) bool { return backlog.Topic == topic && backlog.Held > 0 })
			c.add(map[bool]Severity{true: Problem, false: Warning}[tried], "topic", fmt.Sprintf("the sink %q has no topic %q", to.outlet.name, to.topic), kind.Error())
			return 0, false
		}
	}
	if err != nil {
		c.add(Unchecked, "topic", fmt.Sprintf("%q: %s", to.topic, errtext.Of(err)), "")
	}
	return maxBytes, err == nil
}
