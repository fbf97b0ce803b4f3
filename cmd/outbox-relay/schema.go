package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/config"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
)

func schemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print the SQL that creates the outbox",
		Args:  flagsOnly,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := config.Load(cmd.Flags())
			if err != nil {
				return err
			}
			script, err := schema.SQL(settings.Database.Schema)
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), script)
			return err
		},
	}
	config.AddSchemaFlags(cmd.Flags())
	return cmd
}
