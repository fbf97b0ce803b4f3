// Command bench runs outbox-relay and its peers on the same servers, in alternating rounds. It
// verifies what arrived, and prints medians and ratios as Markdown.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

type experiment struct {
	name string
	run  func(*lab, context.Context) error
}

var experiments = []experiment{
	{"peers", (*lab).peers},
	{"brokers", (*lab).brokers},
	{"no-broker", (*lab).noBroker},
	{"hot-key", (*lab).hotKey},
	{"latency", (*lab).latency},
	{"commits", (*lab).commits},
	{"transactions", (*lab).transactions},
	{"snapshot", (*lab).snapshot},
	{"idle", (*lab).idle},
	{"clutter", (*lab).clutter},
	{"distance", (*lab).distance},
	{"shapes", (*lab).shapes},
	{"interfaces", (*lab).interfaces},
	{"operations", (*lab).operations},
	{"cleanup", (*lab).cleanup},
}

func main() {
	log.SetFlags(log.Ltime)
	var names []string
	for _, e := range experiments {
		names = append(names, e.name)
	}
	var settings settings
	flag.IntVar(&settings.messages, "messages", 1_000_000, "size of the main backlog, at least 10000; other sizes follow it")
	flag.IntVar(&settings.rounds, "rounds", 3, "rounds to take the median of")
	flag.DurationVar(&settings.hold, "hold", 10*time.Minute, "how long the snapshot is held")
	only := flag.String("only", strings.Join(names, ","), "experiments to run")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	if settings.messages < 10_000 || settings.rounds < 1 || slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(names, name) }) {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := runAll(ctx, settings, chosen)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// runAll gives each experiment servers of its own, so that none inherits another's debts.
func runAll(ctx context.Context, settings settings, chosen []string) error {
	for _, e := range experiments {
		if slices.Contains(chosen, e.name) {
			if err := inLab(ctx, settings, e.run); err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
		}
	}
	return nil
}
