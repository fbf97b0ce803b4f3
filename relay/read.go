package relay

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// The first row lists the entries, and the others have their content in any order: looking up
// an array takes half the time of a join. The list ends once the bytes before a row reach $1.
const readSQL = `
WITH head AS MATERIALIZED (
    SELECT entries, held, addresses, CASE WHEN bytes <= $1::bigint THEN cardinality(sizes) ELSE (
        SELECT count(*)::integer FROM (SELECT sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM unnest(sizes) size) _
        WHERE before < $1) END AS taken
    FROM (
        SELECT string_agg(int8send(seq) || uuid_send(id) || strand, '') AS entries, string_agg(strand, '') FILTER (WHERE held) AS held,
            array_agg(%[2]s) AS addresses, array_agg(size) AS sizes, sum(size) AS bytes
        FROM (%[1]s) candidates
    ) _
)
SELECT NULL::uuid, NULL::timestamptz, NULL, NULL, substr(entries, 1, taken * 40), NULL, NULL::uuid, NULL, NULL, held FROM head
UNION ALL
SELECT id, created_at, topic, key, payload, headers::text, CASE WHEN keeps_id THEN replay_of END, producer_group, transaction_id, NULL
FROM @schema@.message WHERE %[3]s = ANY ((SELECT addresses[:taken] FROM head)::%[4]s[])`

const (
	listedBytes = 40
	// The year 2000, in Unix microseconds.
	postgresEpoch = 946_684_800_000_000
)

const (
	idColumn = iota
	createdColumn
	topicColumn
	keyColumn
	payloadColumn
	headersColumn
	publicIDColumn
	groupColumn
	transactionColumn
	heldColumn
	listColumn = payloadColumn
)

// readByID makes the statement that turn.read expects, from a query for seq, id, size, strand and held.
func readByID(candidates string) string { return fmt.Sprintf(readSQL, candidates, "id", "id", "uuid") }

// readByPlace is much faster, but misses content that has moved.
func readByPlace(candidates string) string {
	return fmt.Sprintf(readSQL, candidates, "place", "ctid", "tid")
}

// turn is one batch of entries, in an order that keeps each strand's.
type turn struct {
	entries []entry
	// messages are those of the entries. They are never reused, since a sink may keep them.
	messages []sinks.Message
	topics   map[string]*topicInfo
	bytes    int
	// missing counts the entries whose content was not found.
	missing int
	byID    map[[16]byte]int32
}

// turns spares the collector a megabyte a batch.
var turns = sync.Pool{New: func() any { return &turn{byID: map[[16]byte]int32{}} }}

func newTurn() *turn { return turns.Get().(*turn) }

// release ends the life of the entries, and of any verdict on them.
func (t *turn) release() {
	t.reset(0)
	turns.Put(t)
}

func (t *turn) reset(count int) {
	clear(t.byID)
	clear(t.entries)
	t.entries, t.bytes, t.missing = slices.Grow(t.entries[:0], count)[:count], 0, count
	t.messages, t.topics = make([]sinks.Message, count), map[string]*topicInfo{}
}

// messagesOf takes some of the entries, in their order.
func (t *turn) messagesOf(entries []*entry) []sinks.Message {
	if len(entries) == len(t.messages) {
		return t.messages
	}
	messages := make([]sinks.Message, len(entries))
	for i, e := range entries {
		messages[i] = *e.message
	}
	return messages
}

// read decodes raw values into a few large allocations: this loop is most of the relay's work.
func (t *turn) read(rows pgx.Rows, routes routeTable) (err error) {
	if !rows.Next() {
		return nil
	}
	t.list(rows.RawValues()[listColumn], rows.RawValues()[heldColumn])
	var content arena
	var names strings.Builder
	names.Grow(len(t.entries) * longestDeliveryID)
	for err == nil && rows.Next() {
		raw := rows.RawValues()
		index, listed := t.byID[[16]byte(raw[idColumn])]
		if !listed {
			continue
		}
		e, topic, id := &t.entries[index], raw[topicColumn], raw[idColumn]
		if e.topic = t.topics[string(topic)]; e.topic == nil {
			name := string(topic)
			e.topic = &topicInfo{name: name, target: routes.target(name)}
			t.topics[name] = e.topic
		}
		if raw[publicIDColumn] != nil {
			id = raw[publicIDColumn]
		}
		created := binary.BigEndian.Uint64(raw[createdColumn])
		// The number and the creation time tell a message from its namesake in another database,
		// and from itself when an operator queues it again.
		deliveryID := addDeliveryID(&names, id, uint64(e.seq)+created)
		*e.message = sinks.Message{
			ID: deliveryID[:uuidLength], DeliveryID: deliveryID, Topic: e.topic.topic,
			Key: content.copy(raw[keyColumn]), Payload: content.copy(raw[payloadColumn]),
		}
		if raw[transactionColumn] != nil {
			e.half = &halfName{string(raw[groupColumn]), string(raw[transactionColumn])}
		}
		e.message.Headers, err = parseHeaders(raw[headersColumn])
		if events := e.topic.cloudEvents; events != nil {
			e.message.Headers = events.headers(e.topic, e.message, time.UnixMicro(postgresEpoch+int64(created)).UTC())
		}
		t.bytes += len(topic) + len(e.message.Key) + len(e.message.Payload) + len(raw[headersColumn])
		t.missing--
	}
	return err
}

// list starts the turn afresh with entries that lack their content.
func (t *turn) list(listed, heldStrands []byte) {
	held := map[strand]bool{}
	for s := range slices.Chunk(heldStrands, len(strand{})) {
		held[strand(s)] = true
	}
	t.reset(len(listed) / listedBytes)
	for i := range t.entries {
		e, fields := &t.entries[i], listed[i*listedBytes:]
		e.seq, e.id, e.strand = int64(binary.BigEndian.Uint64(fields)), [16]byte(fields[8:]), strand(fields[24:])
		e.held, e.message, t.byID[e.id] = held[e.strand], &t.messages[i], int32(i)
	}
}

const uuidLength, longestDeliveryID = 36, 50

func addDeliveryID(names *strings.Builder, id []byte, stamp uint64) string {
	text := [longestDeliveryID]byte{8: '-', 13: '-', 18: '-', 23: '-', uuidLength: '.'}
	hex.Encode(text[:], id[:4])
	hex.Encode(text[9:], id[4:6])
	hex.Encode(text[14:], id[6:8])
	hex.Encode(text[19:], id[8:10])
	hex.Encode(text[24:], id[10:])
	start := names.Len()
	names.Write(strconv.AppendUint(text[:uuidLength+1], stamp, 32))
	return names.String()[start:]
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
