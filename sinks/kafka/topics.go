package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"

	"github.com/outboxrelay/outbox-relay/sinks"
)

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

func checkName(topic string) error {
	if len(topic) > 249 || !topicName.MatchString(topic) || topic == "." || topic == ".." {
		return fmt.Errorf("a Kafka topic has up to 249 letters, digits, dots, dashes and underscores; %w", sinks.ErrTopicName)
	}
	return nil
}

// layout is a topic's partitions in order, or why it has none.
type layout struct {
	partitions []metadata.ResponsePartition
	err        error
}

// layouts describes each topic, creating the missing ones if so configured.
func (s *Sink) layouts(ctx context.Context, topics []string) (map[string]layout, error) {
	layouts, err := s.metadata(ctx, topics)
	if len(missing(layouts)) > 0 && s.refresh() {
		layouts, err = s.metadata(ctx, topics)
	}
	absent := missing(layouts)
	if len(absent) == 0 || !s.config.CreateTopics {
		return layouts, err
	}
	refusals, err := s.create(ctx, absent)
	if err != nil {
		return nil, err
	}
	if layouts, err = s.metadata(ctx, topics); err != nil {
		return nil, err
	}
	for _, topic := range missing(layouts) {
		layouts[topic] = layout{err: fmt.Errorf("create the topic: %w", cmp.Or[error](refusals[topic], kafkago.LeaderNotAvailable))}
	}
	return layouts, nil
}

func missing(layouts map[string]layout) []string {
	var topics []string
	for topic, layout := range layouts {
		if errors.Is(layout.err, sinks.ErrNoTopic) {
			topics = append(topics, topic)
		}
	}
	return topics
}

// metadata is answered from the transport's cache.
func (s *Sink) metadata(ctx context.Context, topics []string) (map[string]layout, error) {
	response, err := roundTrip[*metadata.Response](ctx, s, &metadata.Request{TopicNames: topics})
	if err != nil {
		return nil, err
	}
	layouts := make(map[string]layout, len(topics))
	for _, topic := range response.Topics {
		found := layout{partitions: topic.Partitions}
		switch code := kafkago.Error(topic.ErrorCode); {
		case code == kafkago.UnknownTopicOrPartition:
			found.err = cmp.Or(checkName(topic.Name),
				fmt.Errorf("the topic does not exist, or this user may not see it; %w", sinks.ErrNoTopic))
		case code != 0 || len(topic.Partitions) == 0:
			found.err = cmp.Or(code, kafkago.LeaderNotAvailable)
		}
		layouts[topic.Name] = found
	}
	return layouts, nil
}

// refresh drops the cached metadata, which the transport never does on a failure. That also
// drops its connections, so it happens at most a few times a second.
func (s *Sink) refresh() bool {
	now, last := time.Now().UnixMilli(), s.refreshedAt.Load()
	if max(now-last, last-now) < 250 || !s.refreshedAt.CompareAndSwap(last, now) {
		return false
	}
	s.transport.CloseIdleConnections()
	return true
}

func (s *Sink) create(ctx context.Context, topics []string) (map[string]error, error) {
	const brokerDefault = -1
	request := &kafkago.CreateTopicsRequest{}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kafkago.TopicConfig{
			Topic:             topic,
			NumPartitions:     cmp.Or(s.config.Partitions, brokerDefault),
			ReplicationFactor: cmp.Or(s.config.Replicas, brokerDefault),
		})
	}
	client := kafkago.Client{Addr: s.address, Transport: s.transport, Timeout: 10 * time.Second}
	response, err := client.CreateTopics(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Errors, nil
}

// MaxMessageBytes implements sinks.Inspector.
func (s *Sink) MaxMessageBytes(ctx context.Context, topic string) (int, error) {
	layouts, err := s.metadata(ctx, []string{topic})
	if err = cmp.Or(err, layouts[topic].err); err != nil {
		return 0, err
	}
	client := kafkago.Client{Addr: s.address, Transport: s.transport}
	response, err := client.DescribeConfigs(ctx, &kafkago.DescribeConfigsRequest{Resources: []kafkago.DescribeConfigRequestResource{
		{ResourceType: kafkago.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"max.message.bytes"}},
	}})
	if err != nil {
		return 0, err
	}
	for _, resource := range response.Resources {
		if err = resource.Error; len(resource.ConfigEntries) > 0 {
			return strconv.Atoi(resource.ConfigEntries[0].ConfigValue)
		}
	}
	return 0, cmp.Or(err, errors.New("the broker did not tell the topic's max.message.bytes"))
}
