// Command outbox-relay publishes a Postgres outbox to Kafka, NATS or RocketMQ.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	root := &cobra.Command{
		Use:           "outbox-relay",
		Short:         "Publish a Postgres outbox to Kafka, NATS or RocketMQ",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(runCommand(), migrateCommand(), schemaCommand(), deadCommand())

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// With the handlers gone, a second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "outbox-relay:", err)
		os.Exit(1)
	}
}

// flagsOnly refuses arguments without quoting them: a stray one is often a URL with a password.
func flagsOnly(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags; see %q", cmd.Name(), cmd.CommandPath()+" --help")
	}
	return nil
}
