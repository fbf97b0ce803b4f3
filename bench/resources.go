package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
)

func peakMemoryMB(pid int) (megabytes float64, measured bool) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, false
	}
	status, err := process.NewStatus()
	return float64(status.VmHWM) / 1e6, err == nil
}

// cpuSeconds sums over a process and its living children.
func cpuSeconds(pid int) (seconds float64, err error) {
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && slices.Contains([]int{stat.PID, stat.PPID}, pid) {
			seconds += stat.CPUTime()
		}
	}
	return seconds, err
}

func (l *lab) idle(ctx context.Context) error {
	db, err := l.installed(ctx, l.relay(1))
	if err != nil {
		return err
	}
	return withBroker("Kafka", testenv.BrokerOptions{}, func(broker testenv.Broker) error {
		relay, err := l.relay(1).start(ctx, db, target{broker: broker, topic: "unused"})
		if err != nil {
			return err
		}
		time.Sleep(time.Minute) // until it polls at its slowest
		err = l.compare(ctx, "Idle, % of a core", []string{"both", "relay", "Postgres"}, trial{"outbox-relay", func(context.Context) ([]float64, error) {
			// A whole minute has one turn of the monitor, and one of autovacuum.
			const watch = time.Minute
			shares := make([]float64, 3)
			for _, sign := range []float64{-1, 1} {
				for i, pid := range []int{relay.pid, l.postgres.PID()} {
					seconds, err := cpuSeconds(pid)
					if err != nil {
						return nil, err
					}
					shares[i+1] += sign * 100 * seconds / watch.Seconds()
				}
				time.Sleep(time.Duration(max(-sign, 0)) * watch)
			}
			shares[0] = shares[1] + shares[2]
			return shares, nil
		}})
		return errors.Join(err, relay.stop())
	})
}
