package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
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
	if address := settings.HTTP.Listen; address != "" {
		server, err := serve(address, httpapi.Handler(engine.Status), log)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	defer context.AfterFunc(cmd.Context(), func() { log.Info("stopping; a second signal exits at once") })()
	return engine.Run(cmd.Context())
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

func serve(address string, handler http.Handler, log *zap.Logger) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("http: %w", err)
	}
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second, ErrorLog: zap.NewStdLog(log)}
	go func() { _ = server.Serve(listener) }() // it returns when closed
	log.Info("serving HTTP", zap.Stringer("address", listener.Addr()))
	return server, nil
}
