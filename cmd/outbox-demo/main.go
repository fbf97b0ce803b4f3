// Command outbox-demo shows the outbox at work on a Postgres and a JetStream server of its own.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/internal/cli"
)

func main() {
	root := &cobra.Command{
		Use:   "outbox-demo",
		Short: "Place orders, relay their events, and verify what arrived",
		Args:  cobra.NoArgs,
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
	if err := cli.Execute(root); err != nil {
		fmt.Fprintln(os.Stderr, "outbox-demo:", err)
		os.Exit(1)
	}
}
