package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/config"
	"github.com/outboxrelay/outbox-relay/relay"
)

func halfCommand() *cobra.Command {
	cmd := group("half", "List, show or decide half transactions", halfListCommand(), halfShowCommand(),
		halfActionCommand("commit", "Publish the messages of undecided transactions", "is committed", (*relay.Operator).CommitHalf),
		halfActionCommand("rollback", "Give up on the messages of undecided transactions", "is rolled back", (*relay.Operator).RollbackHalf))
	config.AddDatabaseFlags(cmd.PersistentFlags())
	return cmd
}

func halfListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List undecided transactions: UNRESOLVED ones, then the oldest", Args: flagsOnly}
	group := cmd.Flags().String("group", "", "only this producer group")
	limit := cmd.Flags().Uint32("limit", 100, "the most to list")
	return report(cmd, func(ctx context.Context, operator *relay.Operator, _ []string) ([]relay.HalfTransaction, error) {
		return operator.Undecided(ctx, *group, int(*limit))
	}, printHalfTransactions)
}

func printHalfTransactions(out io.Writer, transactions []relay.HalfTransaction) {
	fmt.Fprintln(out, "GROUP\tTRANSACTION\tSTATUS\tCREATED\tCHECKS\tERROR")
	for _, t := range transactions {
		fmt.Fprintf(out, "%q\t%q\t%s\t%s\t%d\t%s\n", t.ProducerGroup, t.TransactionID, t.Status, t.CreatedAt.Format(timeLayout), t.Checks, t.LastError)
	}
}

func halfShowCommand() *cobra.Command {
	return report(&cobra.Command{Use: "show GROUP TRANSACTION", Short: "Show a transaction's timeline", Args: cobra.ExactArgs(2)},
		func(ctx context.Context, operator *relay.Operator, args []string) (relay.HalfHistory, error) {
			return operator.HalfHistory(ctx, args[0], args[1])
		},
		func(out io.Writer, history relay.HalfHistory) {
			printHalfTransactions(out, []relay.HalfTransaction{history.HalfTransaction})
			fmt.Fprintln(out)
			for _, step := range history.Timeline {
				fmt.Fprintf(out, "%s\t%s\t%s\n", step.At.Format(timeLayout), step.Step, step.Detail)
			}
		})
}

func halfActionCommand(verb, short, done string, act func(*relay.Operator, context.Context, string, string) error) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " GROUP TRANSACTION...",
		Short: short,
		Args:  cobra.MinimumNArgs(2),
		RunE: withOperator(func(cmd *cobra.Command, args []string, operator *relay.Operator) error {
			for _, id := range args[1:] {
				if err := act(operator, cmd.Context(), args[0], id); err != nil {
					return fmt.Errorf("%q: %w", id, err)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "%q %s\n", id, done)
			}
			return nil
		}),
	}
}
