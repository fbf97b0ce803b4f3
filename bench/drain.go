package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
)

// drainRates are messages a second, one figure per round.
type drainRates struct{ brokerAlone, noBroker, relay, peakMB []float64 }

func compareDrains(ctx context.Context, load workload, rounds int, brokers []string) error {
	if load.payloadBytes < 16 || min(load.messages, load.keys, rounds) < 1 {
		return errors.New("-bytes must be at least 16, and -messages, -keys and -rounds at least 1")
	}
	sidecar, err := testenv.Build("cmd/outbox-relay")
	if err != nil {
		return err
	}
	defer sidecar.Close()
	postgres, err := testenv.StartPostgres("shared_buffers=1GB", "max_wal_size=8GB")
	if err != nil {
		return err
	}
	defer postgres.Close()
	fmt.Fprintf(os.Stderr, "enqueuing %d messages of %d bytes on %d keys\n", load.messages, load.payloadBytes, load.keys)
	pending, err := newBacklog(ctx, postgres, sidecar, load)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer table.Flush()
	fmt.Fprintln(table, "broker\tbroker alone/s\tno broker/s\trelay/s\tof the lower\tpeak MB\t")
	for _, name := range brokers {
		rates, err := measureBroker(ctx, name, load, pending, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		alone, noBroker, relay := median(rates.brokerAlone), median(rates.noBroker), median(rates.relay)
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t%.0f%%\t%.0f\t\n", name, alone, noBroker, relay, 100*relay/min(alone, noBroker), slices.Max(rates.peakMB))
	}
	return nil
}

// measureBroker alternates the three measurements, so that noise falls on all alike.
func measureBroker(ctx context.Context, name string, load workload, pending backlog, rounds int) (rates drainRates, err error) {
	broker, err := startBroker(name)
	if err != nil {
		return rates, err
	}
	defer broker.Close()
	rate := func(took time.Duration) float64 { return float64(load.messages) / took.Seconds() }
	for round := range rounds {
		direct, relayed := fmt.Sprint("direct", round), fmt.Sprint("relayed", round)
		for _, topic := range []string{direct, relayed} {
			if err := broker.CreateTopic(ctx, testenv.Topic{Name: topic, Partitions: 8}); err != nil {
				return rates, err
			}
		}
		alone, err := brokerAlone(ctx, load, broker, direct)
		if err != nil {
			return rates, err
		}
		noBroker, err := pending.drainToNothing(ctx)
		if err != nil {
			return rates, err
		}
		relay, peakMB, err := pending.drainTo(ctx, broker, relayed)
		if err != nil {
			return rates, err
		}
		records, err := broker.Read(ctx, relayed)
		if err == nil {
			err = load.verify(records)
		}
		if err != nil {
			return rates, err
		}
		fmt.Fprintf(os.Stderr, "%s round %d: alone %.0f/s, no broker %.0f/s, relay %.0f/s in %.0f MB, verified\n",
			name, round+1, rate(alone), rate(noBroker), rate(relay), peakMB)
		rates = drainRates{
			append(rates.brokerAlone, rate(alone)), append(rates.noBroker, rate(noBroker)),
			append(rates.relay, rate(relay)), append(rates.peakMB, peakMB),
		}
	}
	return rates, nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
