package main

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WSURLReadTimeout(testkit.Patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// The browser's own services find no host to call.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	return browser{t, ctx}
}

func (b browser) evaluate(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	require.NoError(b.t, err)
	return result
}

func (b browser) sees(snippet string) {
	b.t.Helper()
	awaitText(b.t, snippet, func() string { return b.evaluate("document.body.innerText") })
}

func (b browser) click(label string) {
	b.t.Helper()
	awaitText(b.t, "clicked", func() string {
		return b.evaluate(`[...document.querySelectorAll('a, button')].filter(e => e.innerText === '` + label + `').slice(0, 1).map(e => (e.click(), 'clicked'))`)
	})
}

func (b browser) submit(field, value string) {
	b.evaluate(`(input => { input.value = '` + value + `'; input.form.requestSubmit() })(document.querySelector('[name=` + field + `]'))`)
}

func TestTheDashboard(t *testing.T) {
	testkit.Needs(t, "Chromium")
	w := newWorld(t)
	relay := w.run("--config", fileWith(t, "http: {token: "+token+"}"))
	relay.awaitPage("/", "401 <!doctype")
	b := newBrowser(t)
	require.NoError(t, chromedp.Do(b.ctx, chromedp.Navigate(relay.url)))
	b.sees("Give the token")
	b.submit("token", "wrong")
	b.sees("That token is wrong")
	b.submit("token", token)
	b.sees("Everything is sent.")
	b.evaluate("window.confirm = () => true")

	const markup = "<b id=injected>key</b>"
	dead := w.enqueue(markup, markup+strings.Repeat("x", 20_000))
	w.enqueue(markup, "behind")
	w.Exec(`SELECT outbox.half_prepare('group', $2, $1, 'key', 'half')`, w.topic, markup)
	b.click("Pause")
	b.click("Resume")
	b.click("Doctor")
	b.click("Run the checks")
	b.sees("is DEAD and blocks 1 more")
	b.click("Held keys")
	b.click(markup)
	b.sees("Not sent: it waits behind " + dead)
	b.sees(markup + "xxx")
	require.Equal(t, "null", b.evaluate("document.getElementById('injected')"))
	b.click("Discard")
	w.AwaitStatuses(testkit.Statuses{"DISCARDED": 1, "SENT": 1, "HALF": 1})
	b.sees("DISCARDED")
	b.submit("id", "nonsense")
	b.sees("is not a message id")

	b.click("Half messages")
	b.sees(markup)
	b.click("Commit")
	b.sees("Every half transaction is decided.")
	w.AwaitStatuses(testkit.Statuses{"DISCARDED": 1, "SENT": 2})
	b.click("Overview")
	b.sees("peak")
	relay.Stop(syscall.SIGTERM)
	b.sees("the relay does not answer")
}
