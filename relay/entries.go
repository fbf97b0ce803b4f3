package relay

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// strand identifies the messages that share an order.
type strand [16]byte

// entry is one row of pending or parked, on its way through a turn.
type entry struct {
	row    pgtype.TID
	strand strand
	// topic is nil if someone deleted the message past the outbox's triggers.
	topic *topicInfo
	// held means that it is parked untried: its strand has a hold, or its topic an obstacle.
	held bool
	// attempts counts the failures so far.
	attempts int
	// half is set on a half message.
	half    *halfName
	message sinks.Message
	result  sinks.Result
}

func (e *entry) unavailable() bool {
	return e.result.Outcome == sinks.TopicUnavailable || e.result.Outcome == sinks.SinkUnavailable
}

type topicInfo struct {
	name string
	target
}

// entryColumns is what read expects, given queue rows q, their messages m, and a boolean held.
const entryColumns = `q.tid, coalesce(CASE WHEN m.keeps_id THEN m.replay_of END, q.id), q.strand, q.seq, m.created_at, held, m.topic, m.key,
    CASE WHEN NOT held THEN m.payload END, CASE WHEN NOT held THEN m.headers::text END, m.producer_group, m.transaction_id`

// turn is one batch of entries, in an order that keeps each strand's.
type turn struct {
	entries []entry
	bytes   int
}

// read decodes raw values into a few large allocations: this loop is most of the relay's work.
func (t *turn) read(rows pgx.Rows, routes routeTable) error {
	topics := map[string]*topicInfo{}
	var content arena
	var err error
	for err == nil && rows.Next() {
		raw := rows.RawValues()
		tid, id, key, payload, headers := raw[0], raw[1], raw[7], raw[8], raw[9]
		t.entries = append(t.entries, entry{
			row:    pgtype.TID{BlockNumber: binary.BigEndian.Uint32(tid), OffsetNumber: binary.BigEndian.Uint16(tid[4:]), Valid: true},
			strand: strand(raw[2]),
			held:   raw[5][0] != 0,
		})
		if raw[6] == nil {
			continue
		}
		e := &t.entries[len(t.entries)-1]
		if e.topic = topics[string(raw[6])]; e.topic == nil {
			name := string(raw[6])
			e.topic = &topicInfo{name, routes.target(name)}
			topics[name] = e.topic
		}
		// The number and the creation time tell a message from its namesake in another database,
		// and from itself when an operator queues it again.
		deliveryID := formatDeliveryID([16]byte(id), binary.BigEndian.Uint64(raw[3])+binary.BigEndian.Uint64(raw[4]))
		e.message = sinks.Message{
			ID: deliveryID[:uuidLength], DeliveryID: deliveryID, Topic: e.topic.topic,
			Key: content.copy(key), Payload: content.copy(payload),
		}
		if raw[11] != nil {
			e.half = &halfName{string(raw[10]), string(raw[11])}
		}
		e.message.Headers, err = parseHeaders(headers)
		t.bytes += len(raw[6]) + len(key) + len(payload) + len(headers)
	}
	return err
}

const uuidLength = 36

func formatDeliveryID(id [16]byte, stamp uint64) string {
	text := make([]byte, 0, 64)
	for _, group := range [][]byte{id[:4], id[4:6], id[6:8], id[8:10]} {
		text = append(hex.AppendEncode(text, group), '-')
	}
	return string(strconv.AppendUint(append(hex.AppendEncode(text, id[10:]), '.'), stamp, 32))
}

func parseHeaders(text []byte) ([]sinks.Header, error) {
	if text == nil {
		return nil, nil
	}
	var values map[string]string
	if err := json.Unmarshal(text, &values); err != nil {
		return nil, err
	}
	headers := make([]sinks.Header, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		headers = append(headers, sinks.Header{Name: name, Value: values[name]})
	}
	return headers, nil
}

// arena copies small values into shared blocks. Nothing is reused, since a client that has
// timed out may still be reading.
type arena struct{ block []byte }

func (a *arena) copy(value []byte) []byte {
	const largestBlock = 64 << 10
	if len(value) == 0 || len(value) > largestBlock/8 {
		return slices.Clone(value)
	}
	if len(value) > cap(a.block)-len(a.block) {
		a.block = make([]byte, 0, min(2*(cap(a.block)+len(value)), largestBlock))
	}
	a.block = append(a.block, value...)
	return slices.Clip(a.block[len(a.block)-len(value):])
}
