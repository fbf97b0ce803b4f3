package testkit

import (
	"fmt"
	"strings"
	"testing"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
)

// Proxy injects network faults between a client and a server, with Toxiproxy.
type Proxy struct {
	// Address is where clients connect.
	Address string

	t     testing.TB
	proxy *toxiproxy.Proxy
}

// NewProxy forwards from listen, or from a free port if that is empty.
func NewProxy(t testing.TB, listen, upstream string) *Proxy {
	t.Helper()
	if listen == "" {
		listen = testenv.Address(testenv.FreePorts(1))
	}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, listen, listen, upstream)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return &Proxy{Address: listen, t: t, proxy: proxy}
}

// Refuse cuts every connection and refuses new ones until healed.
func (p *Proxy) Refuse() (heal func()) {
	p.proxy.Stop()
	return func() { assert.NoError(p.t, p.proxy.Start()) }
}

// Delay holds each answer back.
func (p *Proxy) Delay(milliseconds int) (heal func()) {
	return p.poison("latency", fmt.Sprintf(`{"latency": %d, "jitter": %d}`, milliseconds, milliseconds/4), "downstream")
}

// BlackHole drops all traffic and closes nothing.
func (p *Proxy) BlackHole() (heal func()) {
	return p.poison("timeout", `{"timeout": 0}`, "upstream", "downstream")
}

// LoseAnswers delivers requests and drops their answers.
func (p *Proxy) LoseAnswers() (heal func()) {
	return p.poison("timeout", `{"timeout": 0}`, "downstream")
}

// Redirect cuts every connection and sends new ones elsewhere.
func (p *Proxy) Redirect(upstream string) {
	assert.NoError(p.t, p.proxy.Update(&toxiproxy.Proxy{Listen: p.Address, Upstream: upstream, Enabled: true}))
}

func (p *Proxy) poison(kind, attributes string, directions ...string) (heal func()) {
	for _, direction := range directions {
		_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(
			fmt.Sprintf(`{"name": %q, "stream": %[1]q, "type": %q, "attributes": %s}`, direction, kind, attributes)))
		assert.NoError(p.t, err)
	}
	return func() {
		for _, direction := range directions {
			assert.NoError(p.t, p.proxy.Toxics.RemoveToxic(p.t.Context(), direction))
		}
	}
}
