package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

func sidecar(t *testing.T, args ...string) string {
	t.Helper()
	return succeed(t, exec.Command(testkit.Sidecar(t).Path, args...))
}

// relayTo sends every topic to a new one, which it returns. The route also gets the given keys.
func relayTo(t *testing.T, db *testkit.Database, broker testenv.Broker, routeKeys string) (topic string) {
	topic, config := testkit.NewTopic(t, broker, testenv.Topic{}), filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `routes: [{topics: ["*"], rename: {to: %s}, %s}]`, topic, routeKeys), 0o600))
	testkit.StartSidecar(t, "run", "--config", config, "--database-url", db.URL(testkit.RelayRole), "--sink", testenv.SinkURL(broker))
	return topic
}

func jdbcURL(db *testkit.Database, role string) string {
	return fmt.Sprintf("jdbc:postgresql://%s/%s?user=%s&password=%s", db.Address, db.Name, role, db.Server.Password)
}
