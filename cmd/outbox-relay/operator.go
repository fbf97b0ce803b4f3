package main

import (
	"context"
	"encoding/json"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/config"
	"github.com/outboxrelay/outbox-relay/relay"
)

// withOperator gives a command the outbox that its flags name.
func withOperator(run func(*cobra.Command, []string, *relay.Operator) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		settings, err := config.Load(cmd.Flags())
		if err != nil {
			return err
		}
		operator, err := relay.NewOperator(cmd.Context(), settings.Database.URL, settings.Database.Schema)
		if err != nil {
			return err
		}
		defer operator.Close()
		return run(cmd, args, operator)
	}
}

// report makes cmd print what read returns: as tab-separated columns, or with --json as JSON.
func report[T any](cmd *cobra.Command, read func(context.Context, *relay.Operator, []string) (T, error), columns func(io.Writer, T)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = withOperator(func(cmd *cobra.Command, args []string, operator *relay.Operator) error {
		result, err := read(cmd.Context(), operator, args)
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		columns(table, result)
		return table.Flush()
	})
	return cmd
}

const timeLayout = "2006-01-02 15:04:05.000Z07:00"
