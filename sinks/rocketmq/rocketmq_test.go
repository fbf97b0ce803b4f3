package rocketmq_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/internal/testenv"
	"github.com/outboxrelay/outbox-relay/internal/testkit"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/internal/conformance"
	"github.com/outboxrelay/outbox-relay/sinks/rocketmq"
	"github.com/outboxrelay/outbox-relay/sinks/sinktest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func open(t *testing.T, config rocketmq.Config) sinks.Sink {
	t.Helper()
	return testkit.Sink(rocketmq.New(config))(t)
}

func TestConformance(t *testing.T) {
	conformance.Run(t, testkit.RocketMQ(t), testenv.Topic{}, 4<<20,
		func(t *testing.T, hosts []string) sinks.Sink { return open(t, rocketmq.Config{Hosts: hosts}) })
}

func TestKeysLandWhereJavaPutsThem(t *testing.T) {
	broker := testkit.RocketMQ(t)
	conformance.RequireJavaPlacement(t, broker, open(t, rocketmq.Config{Hosts: broker.Hosts()}))
}

func TestNativePropertiesAndTheLargestBody(t *testing.T) {
	broker := testkit.RocketMQ(t)
	message := sinktest.NewMessage(testkit.NewTopic(t, broker, testenv.Topic{}), "k", strings.Repeat("p", 4<<20-4200))
	message.Headers = []sinks.Header{{Name: "TAGS", Value: "paid"}, {Name: "KEYS", Value: "order-1 user-2"}}
	byName := strings.Replace(broker.Hosts()[0], testenv.Loopback, "localhost", 1)
	sinktest.Deliver(t, open(t, rocketmq.Config{Hosts: []string{byName}}), message)
	require.Subset(t, testkit.Read(t, broker, message.Topic)[0].Headers, map[string]string{
		"TAGS": "paid", "KEYS": "order-1 user-2", "outbox-key": "k", "outbox-id": message.ID,
		"UNIQ_KEY": strings.ToUpper(strings.ReplaceAll(message.ID, "-", "")),
	})
}

func TestUnfitTopicNamesShowTheCure(t *testing.T) {
	sink := open(t, rocketmq.Config{Hosts: []string{"127.0.0.1:1"}})
	for _, topic := range []string{"orders.created", "%RETRY%group", "RMQ_SYS_TRANS_HALF_TOPIC", "TBW102"} {
		result := conformance.Publish(t, sink, sinktest.NewMessage(topic, "k", "p"))[0]
		require.Equal(t, sinks.TopicUnavailable, result.Outcome)
		require.ErrorContains(t, result.Err, `rename: {replace: {".": "_"}}`)
	}
}

func TestACLAndTopicCreation(t *testing.T) {
	testkit.Needs(t, "RocketMQ")
	broker := testkit.Own(testenv.StartRocketMQ(testenv.BrokerOptions{Login: &testenv.Login{User: "relay", Password: "right-secret"}},
		"autoCreateTopicEnable=true", "maxMessageSize=100000"))(t)
	config := rocketmq.Config{Hosts: broker.Hosts(), AccessKey: "relay", SecretKey: "right-secret"}
	message := sinktest.NewMessage("created", "k", "p")
	require.ErrorIs(t, conformance.Publish(t, open(t, config), message)[0].Err, sinks.ErrNoTopic)

	config.CreateTopics, config.Queues = true, 1
	sink := open(t, config)
	sinktest.Deliver(t, sink, message)
	require.NoError(t, sink.Ping(t.Context()))

	results := conformance.Publish(t, sink,
		sinktest.NewMessage("created", "big", strings.Repeat("p", 200_000)), sinktest.NewMessage("created", "small", "q"))
	require.Equal(t, []sinks.Outcome{sinks.Rejected, sinks.Acked}, conformance.Outcomes(results), "%v", results)

	config.SecretKey = "wrong-secret"
	conformance.RequireLockedOut(t, open(t, config), "created", "-secret")
	require.Equal(t, []string{"p", "q"}, testkit.Payloads(t, broker, "created"))
}

func TestOnlySendOKCounts(t *testing.T) {
	testkit.Needs(t, "RocketMQ")
	// This master stores each message, but has no replica to wait for.
	broker := testkit.Own(testenv.StartRocketMQ(testenv.BrokerOptions{},
		"brokerRole=SYNC_MASTER", "totalReplicas=2", "inSyncReplicas=2", "slaveTimeout=200"))(t)
	message := sinktest.NewMessage(testkit.NewTopic(t, broker, testenv.Topic{}), "k", "p")
	result := conformance.Publish(t, open(t, rocketmq.Config{Hosts: broker.Hosts()}), message)[0]
	require.Equal(t, sinks.TopicUnavailable, result.Outcome)
	require.ErrorContains(t, result.Err, "could not flush or replicate")
}
