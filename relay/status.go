package relay

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// Status is what a relay knows of itself, without asking the database.
type Status struct {
	// Database is why the relay cannot use the outbox, or nil.
	Database error
	// Live is false while the relay stands by for relays with newer routes.
	Live  bool
	Sinks map[string]SinkStatus
	// HalfSteps counts the steps of half transactions that this relay has logged. Each step is
	// logged by one relay.
	HalfSteps map[HalfStep]uint64
}

// SinkStatus describes one sink.
type SinkStatus struct {
	// Err is why the sink is down, or nil.
	Err error
	// UnavailableTopics counts the topics that wait for a probe to pass.
	UnavailableTopics int
	// Results counts what the sink has reported since the relay was made.
	Results map[sinks.Outcome]uint64
}

// Status may be called at any time.
func (r *Relay) Status() Status {
	current := r.standing.Load()
	status := Status{Database: current.err, Live: current.live, Sinks: map[string]SinkStatus{}, HalfSteps: r.halfSteps.snapshot()}
	for name, out := range r.outlets {
		status.Sinks[name] = out.status()
	}
	return status
}

// SinkReport is what a relay tells operators of one sink, at each heartbeat.
type SinkReport struct {
	Name        string `json:"name"`
	Destination string `json:"destination"`
	// Error is why the sink is down, or empty.
	Error string `json:"error"`
	// Sent counts acknowledgements since the relay started.
	Sent uint64 `json:"sent"`
}

func (r *Relay) sinkReports() string {
	var reports []SinkReport
	for _, name := range slices.Sorted(maps.Keys(r.outlets)) {
		status := r.outlets[name].status()
		reports = append(reports, SinkReport{name, r.outlets[name].sink.Destination(), errorText(status.Err).String, status.Results[sinks.Acked]})
	}
	text, _ := json.Marshal(reports) // texts and numbers always encode
	return string(text)
}
