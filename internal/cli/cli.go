// Package cli is what the two commands have in common.
package cli

import (
	"context"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// Execute runs root with a context that ends at SIGINT or SIGTERM. The caller prints the error.
func Execute(root *cobra.Command) error {
	root.SilenceUsage, root.SilenceErrors = true, true
	// The go command stamps the tag or the commit.
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// With the handlers gone, a second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	return root.ExecuteContext(ctx)
}
