package kafka_test

import (
	"fmt"
	"log"

	"github.com/outboxrelay/outbox-relay/sinks/kafka"
)

// A sink connects at its first use.
func ExampleNew() {
	sink, err := kafka.New(kafka.Config{Hosts: []string{"127.0.0.1:9092"}, Compression: "zstd"})
	if err != nil {
		log.Fatal(err)
	}
	defer sink.Close()
	fmt.Println(sink.Destination())
	// Output: kafka://127.0.0.1:9092
}
