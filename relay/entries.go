package relay

import "github.com/outboxrelay/outbox-relay/sinks"

// strand identifies the messages that share an order.
type strand [16]byte

// entry is one row of queue or parked, on its way through a turn.
type entry struct {
	seq    int64
	id     [16]byte
	strand strand
	// topic is nil if someone deleted the message past the outbox's triggers.
	topic *topicInfo
	// held means that it is parked untried: its strand has a hold, or its topic an obstacle.
	held bool
	// attempts counts the failures so far.
	attempts int
	// half is set on a half message.
	half    *halfName
	message *sinks.Message
	result  sinks.Result
}

func (e *entry) unavailable() bool {
	return e.result.Outcome == sinks.TopicUnavailable || e.result.Outcome == sinks.SinkUnavailable
}

// topicInfo is shared by a turn's entries of one topic.
type topicInfo struct {
	name string
	target
	// obstacle is why a lane turn parks them untried.
	obstacle error
}
