package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/relay"
)

func halfCommand() *cobra.Command {
	return group("half", "List, show or decide half transactions", halfListCommand(), halfShowCommand(),
		halfActionCommand("commit", "Publish the messages of undecided transactions", "committed", (*relay.Operator).CommitHalf),
		halfActionCommand("rollback", "Give up on the messages of undecided transactions", "rolled back", (*relay.Operator).RollbackHalf))
}

func halfListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List undecided transactions: UNRESOLVED ones, then the oldest", Args: flagsOnly}
	group := cmd.Flags().String("group", "", "only this producer group")
	limit := cmd.Flags().Uint32("limit", 100, "the most to list")
	return report(cmd, func(ctx context.Context, c call) ([]relay.HalfTransaction, error) {
		return c.Undecided(ctx, *group, int(*limit))
	}, printHalfTransactions)
}

func printHalfTransactions(out io.Writer, transactions []relay.HalfTransaction) {
	fmt.Fprintln(out, "GROUP\tTRANSACTION\tSTATUS\tCREATED\tCHECKS\tERROR")
	for _, t := range transactions {
		fmt.Fprintf(out, "%q\t%q\t%s\t%s\t%d\t%s\n", t.ProducerGroup, t.TransactionID, t.Status, t.CreatedAt.Format(timeLayout), t.Checks, t.LastError)
	}
}

func halfShowCommand() *cobra.Command {
	return report(&cobra.Command{Use: "show GROUP TRANSACTION", Short: "Show a transaction's timeline", Args: counted(cobra.ExactArgs(2))},
		func(ctx context.Context, c call) (relay.HalfHistory, error) {
			return c.HalfHistory(ctx, c.args[0], c.args[1])
		},
		func(out io.Writer, history relay.HalfHistory) {
			printHalfTransactions(out, []relay.HalfTransaction{history.HalfTransaction})
			printTimeline(out, history.Timeline)
		})
}

func halfActionCommand(verb, short, done string, act func(*relay.Operator, context.Context, string, string) error) *cobra.Command {
	return forEach(&cobra.Command{Use: verb + " GROUP TRANSACTION...", Short: short, Args: counted(cobra.MinimumNArgs(2))}, done,
		func(_ context.Context, c call) ([]string, error) { return c.args[1:], nil },
		func(ctx context.Context, c call, id string) error { return act(c.Operator, ctx, c.args[0], id) })
}
