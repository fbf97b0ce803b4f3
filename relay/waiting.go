package relay

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// signal wakes one waiter, now or at its next wait.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns at the signal or after the pause, and is false once ctx has ended.
func (s signal) wait(ctx context.Context, pause time.Duration) bool {
	select {
	case <-s:
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, pause time.Duration) bool { return signal(nil).wait(ctx, pause) }

// backoff doubles from 100 ms with each failure after the first.
func backoff(failures int, limit time.Duration) time.Duration {
	return min(100*time.Millisecond<<min(max(failures-1, 0), 20), limit)
}

// setbacks paces one duty through a run of database errors, and logs each new one.
type setbacks struct {
	log      *zap.Logger
	count    int
	previous string
}

func (r *Relay) setbacksOf(duty string) *setbacks {
	return &setbacks{log: r.log.With(zap.String("duty", duty))}
}

// failed reports whether err is a failure, having waited if so.
func (s *setbacks) failed(ctx context.Context, err error) bool {
	if err == nil {
		s.count, s.previous = 0, ""
		return false
	}
	if err.Error() != s.previous && ctx.Err() == nil {
		s.log.Warn("database work failed and will be tried again", zap.Error(err))
	}
	s.count, s.previous = s.count+1, err.Error()
	sleep(ctx, backoff(s.count, 2*time.Second))
	return true
}
