package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/config"
	"github.com/outboxrelay/outbox-relay/relay"
)

func deadCommand() *cobra.Command {
	cmd := group("dead", "List, retry or discard messages that a broker refused for good", deadListCommand(),
		deadActionCommand("retry", "Give DEAD messages another attempt", "will be tried again", (*relay.Operator).Retry),
		deadActionCommand("discard", "Give up on DEAD messages, so that their keys go on", "is discarded", (*relay.Operator).Discard))
	config.AddDatabaseFlags(cmd.PersistentFlags())
	return cmd
}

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

func deadListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List DEAD messages, oldest first", Args: flagsOnly}
	limit := cmd.Flags().Uint32("limit", 100, "the most to list")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = withOperator(func(cmd *cobra.Command, _ []string, operator *relay.Operator) error {
		dead, err := operator.Dead(cmd.Context(), int(*limit))
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(dead)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "ID\tTOPIC\tKEY\tBLOCKS\tERROR")
		for _, message := range dead {
			key := "-"
			if message.Key != nil {
				key = strconv.Quote(*message.Key)
			}
			fmt.Fprintf(table, "%s\t%q\t%s\t%d\t%s\n", message.ID, message.Topic, key, message.Blocks, message.Error)
		}
		return table.Flush()
	})
	return cmd
}

func deadActionCommand(verb, short, done string, act func(*relay.Operator, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " ID...",
		Short: short,
		Args:  cobra.MinimumNArgs(1),
		RunE: withOperator(func(cmd *cobra.Command, ids []string, operator *relay.Operator) error {
			for _, id := range ids {
				if err := act(operator, cmd.Context(), id); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), id, done)
			}
			return nil
		}),
	}
}
