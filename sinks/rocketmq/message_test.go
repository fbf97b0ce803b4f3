package rocketmq

import (
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/sinks"
)

func FuzzAcceptedHeadersForgeNoProperty(f *testing.F) {
	for _, seed := range []string{"", "plain", "a\x02WAIT\x01false", "WAIT", "é\n"} {
		f.Add("name", seed)
		f.Add(seed, "value")
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		message := &sinks.Message{ID: "id", Payload: []byte("body"), Headers: []sinks.Header{{Name: name, Value: value}}}
		if check(message) != nil || strings.HasPrefix(name, "outbox-") {
			return
		}
		var decoded primitive.Message
		decoded.UnmarshalProperties(appendProperties(nil, message))
		require.Equal(t, map[string]string{sinks.HeaderID: "id", "UNIQ_KEY": "ID", name: value}, decoded.GetProperties())
	})
}
