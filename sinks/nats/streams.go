package nats

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"

	"github.com/outboxrelay/outbox-relay/sinks"
)

const (
	streamLifetime = time.Minute
	// A user who may not call the JetStream API gets no answer at all.
	lookUpTimeout = time.Second
)

// stream is what publishing needs to know. The zero value is safe for any stream.
type stream struct {
	// fastName is the stream's name if it allows fast ingest.
	fastName string
}

// streamCache remembers streams by the subjects and wildcards that they capture.
type streamCache struct {
	mutex    sync.Mutex
	expires  time.Time
	literals map[string]stream
	patterns map[string]stream
	// unreachable is set when the API did not answer.
	unreachable bool
}

func (c *streamCache) get(subject string) (stream, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Now().After(c.expires) {
		c.literals, c.patterns, c.unreachable = map[string]stream{}, map[string]stream{}, false
		c.expires = time.Now().Add(streamLifetime)
	}
	if found, ok := c.literals[subject]; ok {
		return found, true
	}
	for pattern, found := range c.patterns {
		if captures(pattern, subject) {
			return found, true
		}
	}
	return stream{}, c.unreachable
}

func (c *streamCache) add(config jetstream.StreamConfig) stream {
	var found stream
	if config.AllowBatchPublish {
		found.fastName = config.Name
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, subject := range config.Subjects {
		if strings.ContainsAny(subject, "*>") {
			c.patterns[subject] = found
		} else {
			c.literals[subject] = found
		}
	}
	return found
}

func (c *streamCache) markUnreachable() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.unreachable = true
}

func (c *streamCache) expire() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.expires = time.Time{}
}

func captures(pattern, subject string) bool {
	for {
		wanted, patternRest, patternGoesOn := strings.Cut(pattern, ".")
		token, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case wanted == ">":
			return true
		case wanted != "*" && wanted != token || patternGoesOn != subjectGoesOn:
			return false
		case !patternGoesOn:
			return true
		}
		pattern, subject = patternRest, subjectRest
	}
}

// streamOf finds the stream that captures a subject, or creates one if so configured.
func (s *Sink) streamOf(ctx context.Context, conn *connection, subject string) (stream, error) {
	if err := checkSubject(subject); err != nil {
		return stream{}, err
	}
	if found, ok := conn.streams.get(subject); ok {
		return found, nil
	}
	found, err := lookUp(ctx, conn.js, subject)
	switch {
	case err == nil:
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		conn.streams.markUnreachable()
		return stream{}, nil
	case !s.config.CreateStreams:
		return stream{}, errNoStream
	default:
		found, err = conn.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: streamName(subject), Subjects: []string{subject}, Replicas: s.config.Replicas,
			AllowBatchPublish: semver.Compare(semver.MajorMinor("v"+conn.ConnectedServerVersion()), "v2.14") >= 0,
		})
		if err != nil {
			return stream{}, fmt.Errorf("create a stream: %w", err)
		}
	}
	return conn.streams.add(found.CachedInfo().Config), nil
}

// MaxMessageBytes implements sinks.Inspector.
func (s *Sink) MaxMessageBytes(ctx context.Context, subject string) (int, error) {
	conn, err := s.connect(ctx)
	if err = cmp.Or(checkSubject(subject), err); err != nil {
		return 0, err
	}
	found, err := lookUp(ctx, conn.js, subject)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, errNoStream
	} else if err != nil {
		return 0, err
	}
	if limit := int64(found.CachedInfo().Config.MaxMsgSize); limit > 0 {
		return int(min(limit, conn.MaxPayload())), nil
	}
	return int(conn.MaxPayload()), nil
}

var errNoStream = fmt.Errorf("no stream captures the subject; %w", sinks.ErrNoTopic)

func lookUp(ctx context.Context, js jetstream.JetStream, subject string) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	name, err := js.StreamNameBySubject(ctx, subject)
	if err != nil {
		return nil, err
	}
	return js.Stream(ctx, name)
}

var unfitForName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// streamName is the subject where that is a valid name, and else is made unique by a hash.
func streamName(subject string) string {
	name := unfitForName.ReplaceAllString(subject, "_")
	name = name[:min(len(name), 200)]
	if name == subject {
		return name
	}
	hash := sha256.Sum256([]byte(subject))
	return fmt.Sprintf("%s_%x", name, hash[:4])
}
