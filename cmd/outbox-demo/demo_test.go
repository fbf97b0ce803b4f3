package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDemoVerifiesItsOrdersAndCleansUp(t *testing.T) {
	// Unlike t.TempDir, this can be entered by the user that Postgres runs as.
	scratch, err := os.MkdirTemp("", "outbox-demo-test-")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(scratch, 0o755))
	t.Setenv("TMPDIR", scratch)

	var out strings.Builder
	require.NoError(t, placeOrders(t.Context(), &out))
	require.Equal(t, 3, strings.Count(out.String(), "rolled back:"))
	require.Contains(t, out.String(), "Verified: all 6 committed orders arrived")
	require.NoError(t, os.Remove(scratch), "the demo left files behind")
}
