package rocketmq

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"

	"github.com/outboxrelay/outbox-relay/sinks"
)

// The client library sends the messages. Look-ups and topic creation are made here, because
// its admin API ignores deadlines and refusals, never refreshes a route, and hides the
// brokers' addresses.

const (
	requestCreateTopic = 17
	requestUnregister  = 35
	requestTopicRoute  = 105
	requestClusterInfo = 106

	maxFrameBytes = 16 << 20
)

// command is a request or response of RocketMQ's remoting protocol, with a JSON header.
type command struct {
	Code     int               `json:"code"`
	Language string            `json:"language"`
	Remark   string            `json:"remark,omitempty"`
	Fields   map[string]string `json:"extFields,omitempty"`
}

// refusal is a response with an error code.
type refusal struct {
	code   int
	remark string
}

func (r refusal) Error() string { return fmt.Sprintf("CODE: %d, DESC: %s", r.code, r.remark) }

// askAny asks all addresses at once and returns the first successful answer.
func (s *Sink) askAny(ctx context.Context, addresses []string, request command) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		body []byte
		err  error
	}
	answers := make(chan answer, len(addresses))
	for _, address := range addresses {
		go func() {
			body, err := s.ask(ctx, address, request)
			answers <- answer{body, err}
		}()
	}
	var failures []error
	for range addresses {
		got := <-answers
		if got.err == nil {
			return got.body, nil
		}
		failures = append(failures, got.err)
	}
	return nil, errors.Join(failures...)
}

func (s *Sink) ask(ctx context.Context, address string, request command) ([]byte, error) {
	if s.isClosed() {
		return nil, sinks.ErrClosed
	}
	request.Language, request.Fields = "GO", s.signed(request.Fields)
	header, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	lengths := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(4+len(header))), uint32(len(header)))
	if _, err := conn.Write(append(lengths, header...)); err != nil {
		return nil, err
	}
	body, err := readResponse(conn)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, errors.Join(ctx.Err(), err))
	}
	return body, nil
}

func readResponse(conn io.Reader) ([]byte, error) {
	var lengths struct{ Frame, Header uint32 }
	if err := binary.Read(conn, binary.BigEndian, &lengths); err != nil {
		return nil, err
	}
	if lengths.Frame < 4 || lengths.Frame > maxFrameBytes || lengths.Header > lengths.Frame-4 {
		return nil, errors.New("the answer is not RocketMQ's")
	}
	frame := make([]byte, lengths.Frame-4)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil, err
	}
	var response command
	if err := json.Unmarshal(frame[:lengths.Header], &response); err != nil {
		return nil, err
	}
	if response.Code != 0 {
		return nil, refusal{response.Code, response.Remark}
	}
	return frame[lengths.Header:], nil
}

// signed adds ACL's signature: an HMAC of the values, in the order of their names.
func (s *Sink) signed(fields map[string]string) map[string]string {
	if s.config.AccessKey == "" {
		return fields
	}
	signed := map[string]string{"AccessKey": s.config.AccessKey}
	maps.Copy(signed, fields)
	mac := hmac.New(sha1.New, []byte(s.config.SecretKey))
	for _, name := range slices.Sorted(maps.Keys(signed)) {
		mac.Write([]byte(signed[name]))
	}
	signed["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return signed
}
