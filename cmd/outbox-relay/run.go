package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/config"
	"github.com/outboxrelay/outbox-relay/cmd/outbox-relay/internal/httpapi"
	"github.com/outboxrelay/outbox-relay/relay"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Relay committed messages until stopped",
		Long:  "Relay committed messages until stopped.\n\nSIGTERM or SIGINT finishes the batches in flight; a second signal exits at once.",
		Example: `  outbox-relay run --database-url postgres://127.0.0.1/shop --sink nats://127.0.0.1:4222
  outbox-relay run --config config.yaml`,
		Args: flagsOnly,
		RunE: run,
	}
	config.AddRunFlags(cmd.Flags())
	return cmd
}

func run(cmd *cobra.Command, _ []string) error {
	settings, err := config.Load(cmd.Flags())
	if err != nil {
		return err
	}
	relayConfig, err := settings.RelayConfig()
	if err != nil {
		return err
	}
	for _, sink := range relayConfig.Sinks {
		defer sink.Close()
	}
	log, err := newLogger(settings.Log.Level)
	if err != nil {
		return err
	}
	relayConfig.Logger = log
	engine, err := relay.New(relayConfig)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	pools := settings.Pools()
	defer pools.Close()
	checkBack, err := settings.CheckBack(ctx, pools, log)
	if err != nil {
		return err
	}
	if settings.HTTP.Listen != "" {
		operator, err := relay.NewOperator(ctx, settings.Database.URL, settings.Database.Schema)
		if err != nil {
			return err
		}
		defer operator.Close()
		pool, err := pools.Get(ctx, "")
		if err != nil {
			return err
		}
		stopServing, err := serve(settings.HTTP.Listen, httpapi.Config{
			Token: settings.HTTP.Token, Status: engine.Status, Operator: operator, Pool: pool, Schema: settings.Database.Schema, Logger: log,
		})
		if err != nil {
			return err
		}
		defer stopServing()
	}
	defer context.AfterFunc(cmd.Context(), func() { log.Info("stopping; a second signal exits at once") })()
	var checking sync.WaitGroup
	defer checking.Wait()
	defer stop()
	checking.Go(func() { checkBack.Run(ctx) })
	return engine.Run(ctx)
}

func newLogger(level string) (*zap.Logger, error) {
	settings := zap.NewProductionConfig()
	settings.EncoderConfig.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	settings.DisableCaller, settings.DisableStacktrace = true, true
	if settings.Level.UnmarshalText([]byte(cmp.Or(level, "info"))) != nil {
		return nil, fmt.Errorf("the log level is debug, info, warn or error, not %q", level)
	}
	return settings.Build()
}

func serve(address string, api httpapi.Config) (stop func(), err error) {
	handler, err := httpapi.New(api)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("http: %w", err)
	}
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, ErrorLog: zap.NewStdLog(api.Logger)}
	go func() { _ = server.Serve(listener) }() // it returns when shut down
	api.Logger.Info("serving HTTP", zap.Stringer("address", listener.Addr()))
	return func() { _ = server.Shutdown(context.Background()) }, nil // each request has a deadline
}
