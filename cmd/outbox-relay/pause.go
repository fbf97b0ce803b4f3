package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/outboxrelay/outbox-relay/relay"
)

func pauseCommand() *cobra.Command {
	return pausingCommand("pause", "Keep the messages of a topic or sink waiting", "paused", (*relay.Operator).Pause)
}

func resumeCommand() *cobra.Command {
	return pausingCommand("resume", "Lift a pause", "resumed", (*relay.Operator).Resume)
}

func pausingCommand(verb, short, done string, act func(*relay.Operator, context.Context, relay.Pause) error) *cobra.Command {
	kinds := []string{"topic", "sink"}
	cmd := &cobra.Command{Use: verb + " {topic | sink} NAME...", Short: short, Args: counted(cobra.MinimumNArgs(2)), ValidArgs: kinds}
	return forEach(cmd, done,
		func(_ context.Context, c call) ([]string, error) {
			if !slices.Contains(kinds, c.args[0]) {
				return nil, fmt.Errorf("%w: the form is %q", relay.ErrInvalid, cmd.UseLine())
			}
			return c.args[1:], nil
		},
		func(ctx context.Context, c call, name string) error {
			return act(c.Operator, ctx, relay.Pause{Kind: c.args[0], Name: name})
		})
}

func cancelCommand() *cobra.Command {
	return forEach(&cobra.Command{Use: "cancel ID...", Short: "Discard delayed messages that are not due yet", Args: counted(cobra.MinimumNArgs(1))}, "cancelled",
		func(_ context.Context, c call) ([]string, error) { return c.args, nil },
		func(ctx context.Context, c call, id string) error { return c.Cancel(ctx, id) })
}
