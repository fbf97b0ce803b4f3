package kafka

import (
	"bytes"
	"io"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// records hands a chunk to the encoder through one reused Record, allocating nothing per message.
type records struct {
	chunk      []*sinks.Message
	record     protocol.Record
	key, value reusableBytes
	values     []byte
}

func (r *records) ReadRecord() (*protocol.Record, error) {
	if len(r.chunk) == 0 {
		return nil, io.EOF
	}
	message := r.chunk[0]
	r.chunk = r.chunk[1:]
	r.record = protocol.Record{Key: r.key.of(message.Key), Value: r.value.of(message.Payload), Headers: r.record.Headers[:0]}
	r.values = r.values[:0]
	r.addHeader(sinks.HeaderID, message.ID)
	for _, header := range message.Headers {
		r.addHeader(header.Name, header.Value)
	}
	return &r.record, nil
}

func (r *records) addHeader(name, value string) {
	start := len(r.values)
	r.values = append(r.values, value...)
	r.record.Headers = append(r.record.Headers, protocol.Header{Key: name, Value: r.values[start:]})
}

type reusableBytes struct{ bytes.Reader }

func (*reusableBytes) Close() error { return nil }

func (b *reusableBytes) of(content []byte) protocol.Bytes {
	if content == nil {
		return nil
	}
	b.Reset(content)
	return b
}

// CloudEventHeader implements sinks.CloudEventBinding.
func (*Sink) CloudEventHeader(attribute string) string {
	if attribute == "datacontenttype" {
		return "content-type"
	}
	return "ce_" + attribute
}
