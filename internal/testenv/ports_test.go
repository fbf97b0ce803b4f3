package testenv

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPortIsHandedOutOnce(t *testing.T) {
	first := FreePorts(2)
	runtime.GC()
	require.False(t, reserve(first, 1))
	require.False(t, reserve(first+1, 1))
}
