package main

import (
	"context"
	"fmt"
	"io"
	"strconv"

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

func deadListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List DEAD messages, oldest first", Args: flagsOnly}
	limit := cmd.Flags().Uint32("limit", 100, "the most to list")
	return report(cmd,
		func(ctx context.Context, operator *relay.Operator, _ []string) ([]relay.DeadMessage, error) {
			return operator.Dead(ctx, int(*limit))
		},
		func(out io.Writer, dead []relay.DeadMessage) {
			fmt.Fprintln(out, "ID\tTOPIC\tKEY\tBLOCKS\tERROR")
			for _, message := range dead {
				key := "-"
				if message.Key != nil {
					key = strconv.Quote(*message.Key)
				}
				fmt.Fprintf(out, "%s\t%q\t%s\t%d\t%s\n", message.ID, message.Topic, key, message.Blocks, message.Error)
			}
		})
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
