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
	root := group("outbox-relay", "Publish a Postgres outbox to Kafka, NATS or RocketMQ",
		runCommand(), migrateCommand(), schemaCommand(), deadCommand(), halfCommand())
	root.SilenceUsage, root.SilenceErrors = true, true

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// With the handlers gone, a second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "outbox-relay:", err)
		os.Exit(1)
	}
}

// group is a command that only holds others. Like flagsOnly, it never quotes a stray argument,
// which is often a URL with a password.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return fmt.Errorf("unknown command; %q lists them", cmd.CommandPath()+" --help")
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func flagsOnly(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags; see %q", cmd.Name(), cmd.CommandPath()+" --help")
	}
	return nil
}
