package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-demo/internal/compare"
)

func compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Put a dual write, the outbox, half messages and RocketMQ's transactions through the same failures",
		Args:  cobra.NoArgs,
	}
	nameServer := cmd.Flags().String("rocketmq", "", "a name server's `IP:port`; by default a RocketMQ is started if Java and Maven are there")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := compare.Run(cmd.Context(), *nameServer, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		}
		return report.Print(cmd.OutOrStdout())
	}
	return cmd
}

// The comparison's producers are processes of their own, so that they can really die.
func produceCommand() *cobra.Command {
	return &cobra.Command{
		Use:    compare.ProducerVerb,
		Hidden: true,
		RunE:   func(cmd *cobra.Command, _ []string) error { return compare.Produce(cmd.Context(), cmd.InOrStdin()) },
	}
}
