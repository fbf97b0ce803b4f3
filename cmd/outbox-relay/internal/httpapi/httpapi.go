// Package httpapi serves the sidecar's probes and metrics.
package httpapi

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outboxrelay/outbox-relay/relay"
)

// Handler serves /healthz, /readyz and /metrics. Readiness ignores the sinks: a broker outage
// must not take the application in the same pod out of service.
func Handler(status func() relay.Status) *http.ServeMux {
	registry := prometheus.NewRegistry()
	registry.MustRegister(statusCollector(status))
	prometheus.WrapRegistererWithPrefix("outbox_", registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch now := status(); {
		case now.Database != nil:
			http.Error(w, "the database is not usable; the log says why", http.StatusServiceUnavailable)
		case now.Live:
			fmt.Fprintln(w, "relaying")
		default:
			fmt.Fprintln(w, "standing by")
		}
	})
	return mux
}
