// Command outbox-demo shows the outbox at work on a Postgres and a JetStream server of its own.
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
		Use:           "outbox-demo",
		Short:         "Place orders, relay their events, and verify what arrived",
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	serve := root.Flags().Bool("serve", false, "show the dashboard under live traffic with some failures")
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if *serve {
			return serveDashboard(cmd.Context(), cmd.OutOrStdout())
		}
		return placeOrders(cmd.Context(), cmd.OutOrStdout())
	}
	root.AddCommand(compareCommand(), produceCommand())
	root.CompletionOptions.DisableDefaultCmd = true
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "outbox-demo:", err)
		os.Exit(1)
	}
}
