// Command bench drains a backlog into each real broker, beside the two ceilings that bound
// that rate, and verifies what arrived.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
)

func main() {
	var load workload
	flag.IntVar(&load.messages, "messages", 1_000_000, "size of the backlog")
	flag.IntVar(&load.payloadBytes, "bytes", 256, "size of each payload, at least 16")
	flag.IntVar(&load.keys, "keys", 10_000, "number of distinct keys")
	rounds := flag.Int("rounds", 3, "rounds to take the median of")
	brokers := flag.String("brokers", "kafka,nats,rocketmq", "brokers to drain into")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := compareDrains(ctx, load, *rounds, strings.Split(*brokers, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
