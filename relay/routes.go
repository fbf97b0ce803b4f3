package relay

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gobwas/glob"
)

// Route sends some topics to a sink.
type Route struct {
	// Topics are globs. A * matches any run of characters, dots included.
	Topics []string
	// Sink is a key of Config.Sinks. It may be empty when there is one sink.
	Sink string
	// Rename changes the name that the broker sees.
	Rename Rename
	// SkipDead lets a key go on without its DEAD message. By default the key waits for an operator.
	SkipDead bool
	// CloudEvents, if set, adds the headers that make each message one.
	CloudEvents *CloudEvents
}

// Rename derives the broker's name for a topic. The zero value keeps the name.
type Rename struct {
	// Replace swaps pieces of the topic, the longest first.
	Replace map[string]string
	// To is the new name, in which {topic} stands for the topic after Replace.
	To string
}

type route struct {
	globs       []*glob.Pattern
	outlet      *outlet
	replacer    *strings.Replacer
	template    string
	skipDead    bool
	cloudEvents *CloudEvents
}

type routeTable struct {
	routes []route
	// fingerprint is equal for tables that send every topic to the same place.
	fingerprint string
}

// target is where one topic goes. Without a route, outlet is nil.
type target struct {
	outlet      *outlet
	topic       string
	skipDead    bool
	cloudEvents *CloudEvents
}

var errNoRoute = errors.New("no route matches the topic")

func compileRoutes(routes []Route, outlets map[string]*outlet) (routeTable, error) {
	names := slices.Sorted(maps.Keys(outlets))
	if len(routes) == 0 {
		if len(names) > 1 {
			return routeTable{}, errors.New("several sinks need routes")
		}
		routes = []Route{{Topics: []string{"*"}}}
	}
	var table routeTable
	digest := sha256.New()
	for i, given := range routes {
		if given.Sink == "" && len(names) == 1 {
			given.Sink = names[0]
		}
		compiled, err := compileRoute(given, outlets[given.Sink])
		if compiled.outlet == nil {
			err = fmt.Errorf("the sink %q is not one of %q", given.Sink, names)
		}
		if err != nil {
			return routeTable{}, fmt.Errorf("route %d: %w", i+1, err)
		}
		table.routes = append(table.routes, compiled)
		fmt.Fprintf(digest, "%q %q %q %q %t\n",
			given.Topics, compiled.outlet.sink.Destination(), given.Rename.Replace, compiled.template, given.SkipDead)
	}
	table.fingerprint = fmt.Sprintf("%x", digest.Sum(nil)[:8])
	return table, nil
}

func compileRoute(given Route, out *outlet) (route, error) {
	compiled := route{outlet: out, template: cmp.Or(given.Rename.To, "{topic}"), skipDead: given.SkipDead, cloudEvents: given.CloudEvents}
	if given.CloudEvents != nil {
		if err := given.CloudEvents.validate(); err != nil {
			return compiled, err
		}
	}
	if len(given.Topics) == 0 {
		return compiled, errors.New(`it has no topics; ["*"] matches all`)
	}
	if strings.ContainsAny(strings.ReplaceAll(compiled.template, "{topic}", ""), "{}") {
		return compiled, fmt.Errorf("rename to %q: the only placeholder is {topic}", compiled.template)
	}
	for _, pattern := range given.Topics {
		matcher, err := glob.Compile(pattern)
		if err != nil {
			return compiled, fmt.Errorf("topic %q: %w", pattern, err)
		}
		compiled.globs = append(compiled.globs, matcher)
	}
	var pairs []string
	// In reverse order a text comes before its prefixes.
	for _, old := range slices.Backward(slices.Sorted(maps.Keys(given.Rename.Replace))) {
		if old == "" {
			return compiled, errors.New("rename cannot replace an empty text")
		}
		pairs = append(pairs, old, given.Rename.Replace[old])
	}
	compiled.replacer = strings.NewReplacer(pairs...)
	return compiled, nil
}

func (t routeTable) target(topic string) target {
	for _, r := range t.routes {
		if slices.ContainsFunc(r.globs, func(g *glob.Pattern) bool { return g.Match(topic) }) {
			return target{r.outlet, strings.ReplaceAll(r.template, "{topic}", r.replacer.Replace(topic)), r.skipDead, r.cloudEvents}
		}
	}
	return target{}
}
