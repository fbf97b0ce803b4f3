package relay_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/relay"
	"github.com/outboxrelay/outbox-relay/sinks"
	"github.com/outboxrelay/outbox-relay/sinks/kafka"
)

// A relay inside your own program, in place of the sidecar.
func Example() {
	sink, err := kafka.New(kafka.Config{Hosts: []string{"127.0.0.1:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer sink.Close()
	engine, err := relay.New(relay.Config{DatabaseURL: os.Getenv("DATABASE_URL"), Sinks: map[string]sinks.Sink{"events": sink}})
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		err = engine.Run(ctx)
	}
	log.Print("the relay has ended: ", err)
}

func ExampleOperator_Dead() {
	ctx := context.Background()
	operator, err := relay.NewOperator(ctx, os.Getenv("DATABASE_URL"), schema.Default)
	if err != nil {
		log.Fatal(err)
	}
	defer operator.Close()
	dead, err := operator.Dead(ctx, 10)
	if err != nil {
		log.Print(err)
	}
	for _, message := range dead {
		fmt.Printf("%s blocks %d messages: %q\n", message.ID, message.Blocks, message.Error)
	}
}
