package history

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckCountsEachKind(t *testing.T) {
	commits := []Commit{{"1", "k", "a", 1}, {"2", "k", "b", 2}, {"3", "", "c", 0}}
	first, second, keyless := Delivery{"1", "k", "a", 0}, Delivery{"2", "k", "b", 0}, Delivery{"3", "", "c", 5}
	for name, c := range map[string]struct {
		deliveries []Delivery
		want       Report
	}{
		"in order":           {[]Delivery{keyless, first, second}, Report{}},
		"a late duplicate":   {[]Delivery{first, second, first, keyless}, Report{Duplicate: 1}},
		"one missing":        {[]Delivery{second, keyless}, Report{Lost: 1}},
		"swapped":            {[]Delivery{second, first, second, keyless}, Report{OutOfOrder: 1, Duplicate: 1}},
		"a key that moved":   {[]Delivery{first, {"2", "k", "b", 1}, keyless}, Report{OutOfOrder: 1}},
		"never committed":    {[]Delivery{first, second, keyless, {"4", "", "", 0}}, Report{Phantom: 1}},
		"changed on the way": {[]Delivery{first, {"2", "k", "x", 0}, keyless}, Report{Lost: 1, Phantom: 1}},
	} {
		c.want.Committed = 3
		require.Equal(t, c.want, Check(commits, c.deliveries), name)
	}
}
