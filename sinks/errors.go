package sinks

import "errors"

var (
	// ErrClosed is the failure of a sink that is used after Close.
	ErrClosed = errors.New("the sink is closed")
	// ErrTopicName is wrapped by a sink whose broker cannot take a topic's name.
	ErrTopicName = errors.New(`rename the topic in its route, as with rename: {replace: {".": "_"}} or rename: {to: "name"}`)
	// ErrNoTopic is wrapped by a sink that was not told to create the missing topic.
	ErrNoTopic = errors.New("create it, or set create_topics: true on the sink")
)
