package relay

import "time"

const (
	maxTurnRows  = 6144
	maxTurnBytes = 4 << 20
	// Each step halves both limits.
	smallestStep = 12
	firstStep    = 4
)

// batchSize keeps one worker's turns well inside their deadline. It starts small and grows.
type batchSize struct {
	step    int
	timeout time.Duration
}

func newBatchSize(timeout time.Duration) *batchSize { return &batchSize{firstStep, timeout} }

func (b *batchSize) rows() int  { return maxTurnRows >> b.step }
func (b *batchSize) bytes() int { return maxTurnBytes >> b.step }

func (b *batchSize) adjust(took time.Duration, full bool) {
	switch {
	case took > b.timeout*2/5:
		b.step = min(b.step+2, smallestStep)
	case full && took < b.timeout/5:
		b.step = max(b.step-1, 0)
	}
}
