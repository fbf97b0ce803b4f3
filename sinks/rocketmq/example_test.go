package rocketmq_test

import (
	"fmt"
	"log"

	"github.com/outboxrelay/outbox-relay/sinks/rocketmq"
)

// A sink connects at its first use.
func ExampleNew() {
	sink, err := rocketmq.New(rocketmq.Config{Hosts: []string{"127.0.0.1:9876"}, CreateTopics: true})
	if err != nil {
		log.Fatal(err)
	}
	defer sink.Close()
	fmt.Println(sink.Destination())
	// Output: rocketmq://127.0.0.1:9876
}
