package rocketmq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/outboxrelay/outbox-relay/sinks"
)

const (
	routeLifetime = 30 * time.Second
	codeNoTopic   = 17
	readable      = 4
	writable      = 2
)

var (
	topicName = regexp.MustCompile(`^[a-zA-Z0-9_%|-]{1,127}$`)
	// The broker acts on what it finds in these.
	systemTopic = regexp.MustCompile(`^(?:(?i:rmq_sys_)|%RETRY%|%DLQ%|(?:TBW102|SCHEDULE_TOPIC_XXXX|TRANS_CHECK_MAX_TIME_TOPIC|SELF_TEST_TOPIC|OFFSET_MOVED_EVENT|CHECKPOINT_TOPIC)$)`)

	errNoTopic = fmt.Errorf("the topic does not exist, or its brokers are down; %w", sinks.ErrNoTopic)
)

// route is a topic's queues in the Java client's order.
type route struct {
	queuesByBroker map[string]int
	queues         []primitive.MessageQueue
	expires        time.Time
}

// queuesOf returns a topic's queues, or the result for its messages.
func (s *Sink) queuesOf(ctx context.Context, topic string) ([]primitive.MessageQueue, sinks.Result) {
	s.mutex.Lock()
	known := s.routes[topic]
	s.mutex.Unlock()
	if time.Now().Before(known.expires) {
		return known.queues, sinks.Result{}
	}
	if err := checkName(topic); err != nil {
		return nil, sinks.Result{Outcome: sinks.TopicUnavailable, Err: err}
	}
	found, err := s.lookUp(ctx, topic)
	if errors.Is(err, errNoTopic) && s.config.CreateTopics {
		found, err = s.create(ctx, topic)
	}
	if err != nil {
		if _, answered := errors.AsType[refusal](err); answered || errors.Is(err, errNoTopic) {
			return nil, sinks.Result{Outcome: sinks.TopicUnavailable, Err: err}
		}
		return nil, sinks.Result{Outcome: sinks.SinkUnavailable, Err: err}
	}
	// A broker that is down drops out of the route. Keeping its queues keeps every key in place.
	fresh := route{queuesByBroker: map[string]int{}, expires: time.Now().Add(routeLifetime)}
	maps.Copy(fresh.queuesByBroker, known.queuesByBroker)
	maps.Copy(fresh.queuesByBroker, found)
	for _, broker := range slices.Sorted(maps.Keys(fresh.queuesByBroker)) {
		for id := range fresh.queuesByBroker[broker] {
			fresh.queues = append(fresh.queues, primitive.MessageQueue{Topic: topic, BrokerName: broker, QueueId: id})
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.routes[topic] = fresh
	return fresh.queues, sinks.Result{}
}

func checkName(topic string) error {
	if !topicName.MatchString(topic) || systemTopic.MatchString(topic) {
		return fmt.Errorf("a RocketMQ topic has up to 127 letters, digits and _-%%|, no dots, and no system topic's name; %w", sinks.ErrTopicName)
	}
	return nil
}

// MaxMessageBytes implements sinks.Inspector, with the sink's own limit: a broker tells its
// maxMessageSize only to an administrator.
func (s *Sink) MaxMessageBytes(ctx context.Context, topic string) (int, error) {
	err := checkName(topic)
	if err == nil {
		_, err = s.lookUp(ctx, topic)
	}
	return maxMessageBytes, err
}

func (s *Sink) expireRoute(topic string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	known := s.routes[topic]
	known.expires = time.Time{}
	s.routes[topic] = known
}

// lookUp counts a topic's writable queues on each broker.
func (s *Sink) lookUp(ctx context.Context, topic string) (map[string]int, error) {
	body, err := s.askAny(ctx, s.config.Hosts, command{Code: requestTopicRoute, Fields: map[string]string{"topic": topic}})
	if refused, ok := errors.AsType[refusal](err); ok && refused.code == codeNoTopic {
		return nil, errNoTopic
	}
	if err != nil {
		return nil, err
	}
	var answer struct {
		QueueDatas []struct {
			BrokerName           string
			WriteQueueNums, Perm int
		}
	}
	if err := json.Unmarshal(standardJSON(body), &answer); err != nil {
		return nil, err
	}
	queues := map[string]int{}
	for _, broker := range answer.QueueDatas {
		if broker.Perm&writable != 0 && broker.WriteQueueNums > 0 {
			queues[broker.BrokerName] = broker.WriteQueueNums
		}
	}
	if len(queues) == 0 {
		return nil, refusal{codeNoTopic, "the topic has no writable queue"}
	}
	return queues, nil
}

// masters lists the address of each registered master broker.
func (s *Sink) masters(ctx context.Context) ([]string, error) {
	body, err := s.askAny(ctx, s.config.Hosts, command{Code: requestClusterInfo})
	if err != nil {
		return nil, err
	}
	var answer struct {
		BrokerAddrTable map[string]struct{ BrokerAddrs map[int]string }
	}
	if err := json.Unmarshal(standardJSON(body), &answer); err != nil {
		return nil, err
	}
	var addresses []string
	for _, broker := range answer.BrokerAddrTable {
		if address, ok := broker.BrokerAddrs[0]; ok {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("no broker is registered with the name servers")
	}
	return addresses, nil
}

// create adds a topic to every master and waits until the route shows them all.
func (s *Sink) create(ctx context.Context, topic string) (map[string]int, error) {
	masters, err := s.masters(ctx)
	if err != nil {
		return nil, err
	}
	queues := strconv.Itoa(cmp.Or(s.config.Queues, 8))
	for _, address := range masters {
		_, err := s.ask(ctx, address, command{Code: requestCreateTopic, Fields: map[string]string{
			"topic": topic, "defaultTopic": topic, "readQueueNums": queues, "writeQueueNums": queues,
			"perm": strconv.Itoa(readable | writable), "topicFilterType": "SINGLE_TAG", "order": "false",
		}})
		if err != nil {
			return nil, fmt.Errorf("create the topic: %w", err)
		}
	}
	for {
		found, err := s.lookUp(ctx, topic)
		if len(found) >= len(masters) || err != nil && !errors.Is(err, errNoTopic) {
			return found, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

var bareNumberKey = regexp.MustCompile(`([{,])(-?\d+):`)

// standardJSON quotes the numeric keys that the name server leaves bare.
func standardJSON(body []byte) []byte { return bareNumberKey.ReplaceAll(body, []byte(`$1"$2":`)) }
