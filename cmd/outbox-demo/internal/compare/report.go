package compare

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
)

// Report has a row for each scenario.
type Report []Row

// Row has a result for each method.
type Row struct {
	Scenario string   `json:"scenario"`
	Results  []Result `json:"results"`
}

// Result is what the database and a consumer saw of one order.
type Result struct {
	Method   string  `json:"method"`
	Ordered  bool    `json:"ordered"`
	Consumed int     `json:"consumed"`
	Verdict  string  `json:"verdict"`
	Timeline []Event `json:"timeline"`
}

// Event is timed from the arrival of the order.
type Event struct {
	Seconds float64 `json:"seconds"`
	Event   string  `json:"event"`
}

func (c *comparison) report(ctx context.Context) (report Report, err error) {
	for _, s := range scenarios {
		row := Row{Scenario: s.Name}
		for _, m := range c.methods {
			result, err := c.result(ctx, cell{s, m})
			if err != nil {
				return nil, err
			}
			row.Results = append(row.Results, result)
		}
		report = append(report, row)
	}
	return report, nil
}

func (c *comparison) result(ctx context.Context, cell cell) (result Result, err error) {
	rows, _ := c.Pool.Query(ctx, `SELECT extract(epoch FROM at - min(at) OVER ()), event FROM journal WHERE cell = $1 ORDER BY at`, cell.id())
	if result.Timeline, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Event]); err != nil {
		return result, err
	}
	err = c.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM orders WHERE id = $1)`, cell.id()).Scan(&result.Ordered)
	seen := map[string]int{}
	for _, event := range result.Timeline {
		seen[event.Event]++
	}
	result.Method, result.Consumed = string(cell.Method), seen[consumed]
	switch {
	case !result.Ordered && result.Consumed > 0:
		result.Verdict = "PHANTOM"
	case !result.Ordered && cell.Scenario.BrokerDown:
		result.Verdict = "ORDER REFUSED"
	case !result.Ordered:
		result.Verdict = "neither"
	case result.Consumed == 0:
		result.Verdict = "LOST"
	case result.Consumed > 1:
		result.Verdict = "DUPLICATE"
	case seen[operatorActs] > 0:
		result.Verdict = "both, by an operator"
	default:
		result.Verdict = "both"
	}
	return result, err
}

// Print shows the timelines side by side, and then the verdicts.
func (r Report) Print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	line := func(first string, row Row, text func(Result) string) {
		fmt.Fprint(table, first)
		for _, result := range row.Results {
			fmt.Fprint(table, "\t", text(result))
		}
		fmt.Fprintln(table)
	}
	methodOf, verdictOf := func(r Result) string { return r.Method }, func(r Result) string { return r.Verdict }
	for _, row := range r {
		fmt.Fprintf(table, "\n== %s\n", row.Scenario)
		line("", row, methodOf)
		for i, more := 0, true; more; i++ {
			more = false
			line("", row, func(r Result) string {
				if more = more || i+1 < len(r.Timeline); i >= len(r.Timeline) {
					return ""
				}
				return fmt.Sprintf("%5.2fs %s", r.Timeline[i].Seconds, r.Timeline[i].Event)
			})
		}
		line("", row, func(r Result) string { return "=> " + r.Verdict })
	}
	fmt.Fprint(table, "\nAn order and its event should be \"both\" or \"neither\":\n\n")
	line("", r[0], methodOf)
	for _, row := range r {
		line(row.Scenario, row, verdictOf)
	}
	return table.Flush()
}
