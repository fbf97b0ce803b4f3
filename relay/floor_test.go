package relay_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/relay"
)

func (w *world) awaitFloorAtLastNumber() {
	w.t.Helper()
	testkit.Await(w.t, true, func() bool {
		return testkit.Value[bool](w.t, w.Owner, `SELECT last_value = ALL (seqs) FROM outbox.seq, outbox.floor`)
	})
}

func TestTheFloorWaitsForANumberThatIsNotCommittedYet(t *testing.T) {
	for name, steps := range map[string][2]string{
		"immediate constraints": {`SET CONSTRAINTS ALL IMMEDIATE`, `COMMIT`},
		"prepared":              {`PREPARE TRANSACTION 'late'`, `COMMIT PREPARED 'late'`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.start(relay.Config{})
			conn, err := w.App.Acquire(t.Context())
			require.NoError(t, err)
			defer conn.Release()
			_, err = conn.Exec(t.Context(), `BEGIN; SELECT outbox.enqueue('`+w.topic+`', 'k', 'late'); `+steps[0])
			require.NoError(t, err)
			w.enqueue("k", "prompt")
			w.AwaitStatuses(testkit.Statuses{"SENT": 1})
			time.Sleep(2500 * time.Millisecond) // two tries to raise the floor

			_, err = conn.Exec(t.Context(), steps[1])
			require.NoError(t, err)
			w.AwaitStatuses(testkit.Statuses{"SENT": 2})
			w.awaitFloorAtLastNumber()
		})
	}
}

func TestTheFloorStrandsNoSlowCommit(t *testing.T) {
	w := newWorld(t)
	for range 3 {
		w.start(relay.Config{})
	}
	var writers sync.WaitGroup
	for seed := range uint64(8) {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 100 {
				_, err := w.App.Exec(t.Context(), fmt.Sprintf(`SET CONSTRAINTS ALL IMMEDIATE; SELECT outbox.enqueue('%s', NULL, 'p'); SELECT pg_sleep(%f)`,
					w.topic, random.Float64()*0.06))
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	w.AwaitStatuses(testkit.Statuses{"SENT": 800})
}

func TestPollsStayCheapBehindOldTransactions(t *testing.T) {
	w := newWorld(t)
	for _, hold := range []string{`SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`, `CREATE TABLE unrelated ()`} {
		_, err := testkit.Begin(t, w.Owner).Exec(t.Context(), hold)
		require.NoError(t, err)
	}
	w.start(relay.Config{})
	w.enqueueNumbers(w.topic, 20_000, 100)
	w.AwaitStatuses(testkit.Statuses{"SENT": 20_000})
	w.awaitFloorAtLastNumber()

	tx := testkit.Begin(t, w.Owner)
	entriesRead := func() int {
		return testkit.Value[int](t, tx, `SELECT pg_stat_get_xact_tuples_returned('outbox.pending_pkey'::regclass)
			+ pg_stat_get_xact_tuples_returned('outbox.floor_pkey'::regclass)`)
	}
	before := entriesRead()
	require.Empty(t, testkit.Value[[]int16](t, tx, `SELECT outbox.waiting_lanes()`))
	require.InDelta(t, 10, entriesRead()-before, 9)
	require.Equal(t, 8192, testkit.Value[int](t, tx, `SELECT pg_relation_size('outbox.lane')`))
}
