package main

import (
	"math/rand/v2"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestTheBooksAgreeAfterCrashes(t *testing.T) {
	shop := testkit.Own(testenv.Build("examples/shop"))(t)
	testkit.EachBroker(t, func(t *testing.T, broker testenv.Broker) {
		db := testkit.NewOutbox(t)
		t.Setenv("DATABASE_URL", db.DirectURL(testkit.OwnerRole))
		t.Setenv("SINK_URL", testenv.SinkURL(broker))
		start := func(args ...string) *testenv.Process {
			process, err := shop.Start(args...)
			require.NoError(t, err)
			t.Cleanup(func() { process.Stop(syscall.SIGKILL) })
			return process
		}
		reconcile := func() string {
			output, err := exec.Command(shop.Path, "reconcile").CombinedOutput()
			if err != nil {
				return string(output)
			}
			return "agree"
		}
		count := func(rows string) int { return testkit.Value[int](t, db.Owner, "SELECT count(*) FROM "+rows) }
		require.Zero(t, start("setup").ExitCode())
		relay := testkit.StartSidecar(t, "run", "--config", "config.yaml")

		random := rand.New(rand.NewPCG(1, 1))
		for range 12 {
			orders, before := start("order", "1000000"), count("outbox.half_transaction")
			testkit.Await(t, true, func() bool { return count("outbox.half_transaction") > before+30 })
			time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
			orders.Stop(syscall.SIGKILL)
		}
		relay.Stop(syscall.SIGKILL)
		require.NoError(t, relay.Start())
		require.Contains(t, reconcile(), "the books differ")

		// Killed in the middle of the backlog, they have done work that the broker has not heard of.
		testkit.Await(t, true, func() bool { return count("outbox.finished") > 0 })
		for _, name := range []string{"inventory", "balance", "coupons"} {
			consumer := start("consume", name)
			testkit.Await(t, true, func() bool { return count("outbox.inbox WHERE consumer = '"+name+"'") > 10 })
			consumer.Stop(syscall.SIGKILL)
			require.NoError(t, consumer.Start())
		}
		testkit.Await(t, "agree", reconcile)

		require.Positive(t, count("outbox.half_status WHERE decided_by = 'check-back'"))
		require.Positive(t, count("outbox.half_status WHERE decided_by = 'producer' AND status = 'ROLLED_BACK'"))
		letters := map[string]bool{}
		for _, payload := range testkit.Payloads(t, broker, deadLetterTopic) {
			letters[payload] = true
		}
		require.Len(t, letters, count("shop.orders WHERE coupon = 'FORGED'"))
	})
}
