package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	rocketmqproducer "github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/relay/checkback"
	"github.com/outboxrelay/outbox-relay/sinks"
	rocketmqsink "github.com/outboxrelay/outbox-relay/sinks/rocketmq"
)

// listener is a RocketMQ TransactionListener.
type listener struct {
	execute func() outbox.Decision
	check   func(id string) outbox.Decision
}

var states = map[outbox.Decision]primitive.LocalTransactionState{
	outbox.Unknown: primitive.UnkonwnState, outbox.Commit: primitive.CommitMessageState, outbox.Rollback: primitive.RollbackMessageState,
}

func (l listener) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return states[l.execute()]
}

func (l listener) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	return states[l.check(string(message.Body))]
}

// sendNative sends one transactional message. Until stop, its producer answers the group's check-backs.
func sendNative(ctx context.Context, to names, j journal, payload string, execute func() outbox.Decision) (stop func(), err error) {
	rlog.SetLogLevel("fatal")
	check := func(id string) outbox.Decision {
		decision, _ := j.check(ctx, checkback.Transaction{ProducerGroup: to.Run, ID: id}) // a listener can only say UNKNOWN
		return decision
	}
	sender, err := rocketmq.NewTransactionProducer(listener{execute, check}, rocketmqproducer.WithGroupName(to.Run),
		rocketmqproducer.WithNsResolver(primitive.NewPassthroughResolver([]string{to.NameServer})),
		rocketmqproducer.WithInstanceName(rand.Text()), rocketmqproducer.WithRetry(0))
	if err != nil {
		return func() {}, err
	}
	if err = sender.Start(); err == nil {
		_, err = sender.SendMessageInTransaction(ctx, primitive.NewMessage(to.Run, []byte(payload)))
	}
	return func() { _ = sender.Shutdown() }, err // it only signs off
}

func (p producer) native(ctx context.Context) error {
	var localErr error
	stop, err := sendNative(ctx, p.names, p.journal, p.id(), func() (decision outbox.Decision) {
		decision, localErr = p.afterHalf(ctx)
		return decision
	})
	defer stop()
	if err != nil && p.Scenario.BrokerDown {
		p.say(ctx, "half message fails")
		return nil
	}
	return errors.Join(err, localErr)
}

// createRocketMQTopic lets the relay's sink do it, on the way to a first message that no cell owns.
func createRocketMQTopic(ctx context.Context, at names) error {
	sink, err := rocketmqsink.New(rocketmqsink.Config{Hosts: []string{at.NameServer}, CreateTopics: true, Queues: 2})
	if err != nil {
		return err
	}
	defer sink.Close()
	return persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		return sink.Publish(ctx, []sinks.Message{{ID: at.Run, Topic: at.Run, Payload: []byte("hello")}})[0].Err
	})
}
