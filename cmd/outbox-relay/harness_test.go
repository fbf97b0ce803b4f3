package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// command runs outbox-relay to its end.
func command(t *testing.T, args ...string) (output string, exitCode int) {
	cmd := exec.CommandContext(t.Context(), testkit.Sidecar(t).Path, args...)
	combined, _ := cmd.CombinedOutput() // the exit code tells
	return string(combined), cmd.ProcessState.ExitCode()
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	output, exitCode := command(t, args...)
	require.Zero(t, exitCode, output)
	return output
}

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// world is an outbox, and a JetStream topic that refuses payloads past 10,000 bytes.
type world struct {
	*testkit.Database
	t      *testing.T
	broker *testenv.NATS
	topic  string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	broker := testkit.NATS(t)
	return &world{testkit.NewOutbox(t), t, broker, testkit.NewTopic(t, broker, testenv.Topic{MaxMessageBytes: 10_000})}
}

// sidecar is a running relay with its HTTP address.
type sidecar struct {
	*testenv.Process
	t   *testing.T
	url string
}

// run starts a relay. Later flags replace the world's.
func (w *world) run(args ...string) sidecar {
	address := testenv.Address(testenv.FreePorts(1))
	defaults := []string{"run", "--database-url", w.URL(testkit.RelayRole), "--sink", testenv.SinkURL(w.broker), "--http-listen", address}
	return sidecar{testkit.StartSidecar(w.t, append(defaults, args...)...), w.t, "http://" + address}
}

// operate runs an operator's command on the world's outbox.
func (w *world) operate(args ...string) string {
	w.t.Helper()
	return succeed(w.t, append(args, "--database-url", w.URL(testkit.RelayRole))...)
}

func (w *world) enqueue(key, payload string) (id string) {
	return testkit.Value[string](w.t, w.App, `SELECT outbox.enqueue($1, $2, $3::text)`, w.topic, key, payload)
}

// request returns the status and the body as one text, or "" if nothing answers.
func (s sidecar) request(method, path, token, body string) string {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return strconv.Itoa(response.StatusCode) + " " + strings.TrimSpace(string(answer))
}

func (s sidecar) get(path string) string { return s.request(http.MethodGet, path, "", "") }

func (s sidecar) awaitPage(path, snippet string) {
	s.t.Helper()
	awaitText(s.t, snippet, func() string { return s.get(path) })
}

func (s sidecar) awaitLog(snippet string) {
	s.t.Helper()
	awaitText(s.t, snippet, s.Log)
}

func awaitText(t *testing.T, snippet string, get func() string) {
	t.Helper()
	testkit.Await(t, snippet, func() string {
		if text := get(); !strings.Contains(text, snippet) {
			return text
		}
		return snippet
	})
}
