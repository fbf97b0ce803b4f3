package nats_test

import (
	"fmt"
	"log"

	"github.com/outboxrelay/outbox-relay/sinks/nats"
)

// A sink connects at its first use.
func ExampleNew() {
	sink, err := nats.New(nats.Config{Hosts: []string{"127.0.0.1:4222"}, CreateStreams: true})
	if err != nil {
		log.Fatal(err)
	}
	defer sink.Close()
	fmt.Println(sink.Destination())
	// Output: nats://127.0.0.1:4222
}
