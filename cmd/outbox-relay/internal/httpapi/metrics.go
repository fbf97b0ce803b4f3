package httpapi

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
)

var (
	databaseUp = prometheus.NewDesc("outbox_database_up", "Whether the relay can use the outbox.", nil, nil)
	live       = prometheus.NewDesc("outbox_routes_live", "Whether this relay's routes are the ones that publish.", nil, nil)
	sinkUp     = prometheus.NewDesc("outbox_sink_up", "Whether the sink answered when last tried.", []string{"sink"}, nil)
	topicsDown = prometheus.NewDesc("outbox_unavailable_topics", "Topics that wait for a probe to pass.", []string{"sink"}, nil)
	results    = prometheus.NewDesc("outbox_publish_results_total", "Messages given to a sink, by what came of them.", []string{"sink", "outcome"}, nil)
	halfSteps  = prometheus.NewDesc("outbox_half_steps_total", "Steps of half transactions, with a check's answer or who decided.", []string{"step", "detail"}, nil)
)

func metricsHandler(status func() relay.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(statusCollector(status))
	prometheus.WrapRegistererWithPrefix("outbox_", registry).MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func statusCollector(status func() relay.Status) prometheus.CollectorFunc {
	return func(metrics chan<- prometheus.Metric) {
		now := status()
		metrics <- flag(databaseUp, now.Database == nil)
		metrics <- flag(live, now.Live)
		for step, count := range now.HalfSteps {
			metrics <- prometheus.MustNewConstMetric(halfSteps, prometheus.CounterValue, float64(count), step.Step, step.Detail)
		}
		for name, sink := range now.Sinks {
			metrics <- flag(sinkUp, sink.Err == nil, name)
			metrics <- prometheus.MustNewConstMetric(topicsDown, prometheus.GaugeValue, float64(sink.UnavailableTopics), name)
			for outcome := range sinks.SinkUnavailable + 1 {
				label := strings.ReplaceAll(outcome.String(), " ", "_")
				metrics <- prometheus.MustNewConstMetric(results, prometheus.CounterValue, float64(sink.Results[outcome]), name, label)
			}
		}
	}
}

func flag(desc *prometheus.Desc, set bool, labels ...string) prometheus.Metric {
	value := 0.0
	if set {
		value = 1
	}
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}
