package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-demo/internal/compare"
	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

func TestTheManualShowsWhatTheComparisonObserves(t *testing.T) {
	testkit.Needs(t, "RocketMQ")
	var progress, printed strings.Builder
	cmd := exec.CommandContext(t.Context(), testkit.Own(testenv.Build("cmd/outbox-demo"))(t).Path, "compare", "--json")
	cmd.Stderr = &progress
	output, err := cmd.Output()
	require.NoError(t, err, &progress)
	var report compare.Report
	require.NoError(t, json.Unmarshal(output, &report))
	require.NoError(t, report.Print(&printed))
	require.Len(t, report, 8)

	manual, err := os.ReadFile("../../docs/half-messages.md")
	require.NoError(t, err)
	for _, row := range report {
		line := "| " + row.Scenario + " |"
		for _, result := range row.Results {
			line += " " + usualVerdict(row.Scenario, result) + " |"
		}
		require.True(t, strings.Contains(string(manual), line+"\n"), "the manual lacks %s\n%s%s", line, &progress, &printed)
	}
}

// usualVerdict overlooks that a stalled RocketMQ checks again, and delivers once for each COMMIT.
func usualVerdict(scenario string, result compare.Result) string {
	commits := 0
	for _, event := range result.Timeline {
		if event.Event == "check-back: COMMIT" {
			commits++
		}
	}
	if result.Method == "RocketMQ" && scenario == "dies after the local commit" && commits > 1 && result.Consumed == commits {
		return "both"
	}
	return result.Verdict
}
