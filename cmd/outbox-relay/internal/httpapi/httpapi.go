// Package httpapi serves the sidecar's probes, metrics and API.
package httpapi

import (
	_ "embed"
	"errors"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/relay"
)

//go:embed openapi.yaml
var openAPI []byte

const minTokenLength = 16

// Config is what the handlers work with.
type Config struct {
	// Token guards all but the probes and the metrics. Without it, the rest is off.
	Token    string
	Status   func() relay.Status
	Operator *relay.Operator
	// Pool reaches the outbox, for producers.
	Pool   *pgxpool.Pool
	Schema schema.Name
	Logger *zap.Logger
}

type api struct{ Config }

// New returns the handler of every path.
func New(config Config) (http.Handler, error) {
	if config.Token != "" && len(config.Token) < minTokenLength {
		return nil, errors.New(`the HTTP token needs at least 16 characters; make one with "openssl rand -hex 16"`)
	}
	a := api{config}
	guarded := http.NewServeMux()
	guarded.Handle("POST /v1/half/prepare", post(a, a.prepare))
	guarded.Handle("POST /v1/half/commit", post(a, a.commit))
	guarded.Handle("POST /v1/half/rollback", post(a, a.rollback))
	guarded.Handle("GET /v1/half/transaction", get(a, a.halfHistory))
	guarded.HandleFunc("GET /v1/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI) // a client that has left needs no answer
	})

	mux := http.NewServeMux()
	mux.Handle("/v1/", a.requireToken(guarded))
	mux.Handle("GET /metrics", metricsHandler(config.Status))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", a.ready)
	return mux, nil
}

// ready ignores the sinks: a broker outage must not take the application in the same pod out
// of service.
func (a api) ready(w http.ResponseWriter, _ *http.Request) {
	switch now := a.Status(); {
	case now.Database != nil:
		http.Error(w, "the database is not usable; the log says why", http.StatusServiceUnavailable)
	case now.Live:
		fmt.Fprintln(w, "relaying")
	default:
		fmt.Fprintln(w, "standing by")
	}
}
