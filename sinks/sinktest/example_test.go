package sinktest_test

import (
	"testing"

	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/sinktest"
)

// Your test, your sink, and the controls of a real broker.
var (
	t           *testing.T
	openSink    func(t *testing.T, hosts []string) sinks.Sink
	createTopic func(t *testing.T, topic string)
	readTopic   func(t *testing.T, topic string) []sinks.Message
	stopBroker  func(t *testing.T) (restart func())
)

func ExampleRun() {
	sinktest.Run(t, sinktest.Broker{
		Hosts: []string{"127.0.0.1:5672"}, OversizeBytes: 2 << 20,
		Open: openSink, CreateTopic: createTopic, Read: readTopic, Stop: stopBroker,
	})
}
