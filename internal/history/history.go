// Package history compares what applications committed with what a broker holds. It imports
// nothing of the relay, so that it cannot share a mistake with it.
package history

import (
	"fmt"
)

// Commit is a message as the application recorded it, in the transaction that enqueued it.
type Commit struct {
	ID string
	// Key is empty for a message that has no order.
	Key     string
	Payload string
	// Position rises with commit order within a key.
	Position int64
}

// Delivery is a message as a consumer read it.
type Delivery struct {
	ID, Key, Payload string
	Partition        int
}

// Report counts messages.
type Report struct {
	Committed int
	// Lost ones were committed and never arrived.
	Lost int
	// Phantom ones arrived, but were not committed with that id, key and payload.
	Phantom int
	// OutOfOrder ones first arrived after a later one of their key, or on another partition.
	OutOfOrder int
	// Duplicate counts the copies after each first.
	Duplicate int
}

// Check takes one topic's deliveries, each partition's in their stored order.
func Check(commits []Commit, deliveries []Delivery) Report {
	report := Report{Committed: len(commits)}
	byID := make(map[string]Commit, len(commits))
	for _, commit := range commits {
		byID[commit.ID] = commit
	}
	type progress struct {
		position  int64
		partition int
	}
	arrived, keys := make(map[string]bool, len(commits)), map[string]progress{}
	for _, delivery := range deliveries {
		commit, committed := byID[delivery.ID]
		reached, begun := keys[commit.Key]
		switch {
		case !committed || commit.Key != delivery.Key || commit.Payload != delivery.Payload:
			report.Phantom++
			continue
		case arrived[commit.ID]:
			report.Duplicate++
		case commit.Key == "":
		case begun && (commit.Position < reached.position || delivery.Partition != reached.partition):
			report.OutOfOrder++
		default:
			keys[commit.Key] = progress{commit.Position, delivery.Partition}
		}
		arrived[commit.ID] = true
	}
	report.Lost = len(commits) - len(arrived)
	return report
}

// Add sums the reports of two topics.
func (r Report) Add(other Report) Report {
	return Report{
		r.Committed + other.Committed, r.Lost + other.Lost, r.Phantom + other.Phantom,
		r.OutOfOrder + other.OutOfOrder, r.Duplicate + other.Duplicate,
	}
}

// Clean reports that every promise held. Duplicates break none.
func (r Report) Clean() bool { return r.Lost+r.Phantom+r.OutOfOrder == 0 }

func (r Report) String() string {
	return fmt.Sprintf("%d committed, %d lost, %d phantom, %d out of order, %d duplicate", r.Committed, r.Lost, r.Phantom, r.OutOfOrder, r.Duplicate)
}
