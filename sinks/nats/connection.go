package nats

import (
	"cmp"
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// connection is one socket to one server. It is never reconnected, only replaced.
type connection struct {
	*natsgo.Conn
	js      jetstream.JetStream
	streams streamCache
	// lifetime ends with the socket, and its cause says why.
	lifetime context.Context
	end      context.CancelCauseFunc

	inbox     string
	lastToken atomic.Uint64
	// mailboxes holds a *mailbox by token for each exchange in progress.
	mailboxes sync.Map
}

// reply is the answer to a publish, or a refusal to publish to a subject.
type reply struct {
	// tag is the part of the reply subject that the exchange chose.
	tag           string
	data          []byte
	noResponders  bool
	deniedSubject string
}

func dial(ctx context.Context, hosts []string, options []natsgo.Option) (*connection, error) {
	c := &connection{inbox: natsgo.NewInbox() + "."}
	c.lifetime, c.end = context.WithCancelCause(context.Background())
	defer context.AfterFunc(ctx, c.sever)()
	var err error
	c.Conn, err = natsgo.Connect(strings.Join(hosts, ","), append(slices.Clip(options),
		natsgo.SetCustomDialer(severableDialer{c.lifetime}),
		natsgo.ErrorHandler(c.onError),
		natsgo.ClosedHandler(func(conn *natsgo.Conn) { c.end(cmp.Or(conn.LastError(), natsgo.ErrConnectionClosed)) }))...)
	if err == nil {
		context.AfterFunc(c.lifetime, c.Close)
		c.js, err = jetstream.New(c.Conn)
	}
	if err == nil {
		_, err = c.Subscribe(c.inbox+">", c.onReply)
	}
	if err != nil {
		c.sever()
		return nil, errors.Join(ctx.Err(), err)
	}
	return c, nil
}

// sever closes the socket, which also frees a writer that a silent peer has blocked.
func (c *connection) sever() { c.end(natsgo.ErrConnectionClosed) }

type severableDialer struct{ lifetime context.Context }

func (d severableDialer) Dial(network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: natsgo.DefaultTimeout}).DialContext(d.lifetime, network, address)
	if err == nil {
		context.AfterFunc(d.lifetime, func() { socket.Close() })
	}
	return socket, err
}

func (c *connection) onReply(message *natsgo.Msg) {
	token, tag, _ := strings.Cut(strings.TrimPrefix(message.Subject, c.inbox), ".")
	if box, ok := c.mailboxes.Load(token); ok {
		box.(*mailbox).put(reply{tag: tag, data: message.Data, noResponders: message.Header.Get("Status") == "503"})
	}
}

var deniedPublish = regexp.MustCompile(`(?i)permissions violation for publish to ("(?:[^"\\]|\\.)*")`)

// onError passes on a permission violation, which no reply will ever report.
func (c *connection) onError(_ *natsgo.Conn, _ *natsgo.Subscription, err error) {
	match := deniedPublish.FindStringSubmatch(err.Error())
	if match == nil {
		if errors.Is(err, natsgo.ErrPermissionViolation) {
			c.end(err) // the inbox is forbidden, so nothing can be acknowledged
		}
		return
	}
	subject, _ := strconv.Unquote(match[1])
	for _, box := range c.mailboxes.Range {
		box.(*mailbox).put(reply{deniedSubject: subject})
	}
}

// mailbox collects the replies of one exchange without ever blocking the connection.
type mailbox struct {
	conn  *connection
	token string
	// prefix begins each reply subject.
	prefix string

	mutex   sync.Mutex
	replies []reply
	filled  chan struct{}
}

func (c *connection) openMailbox() *mailbox {
	token := strconv.FormatUint(c.lastToken.Add(1), 36)
	box := &mailbox{conn: c, token: token, prefix: c.inbox + token + ".", filled: make(chan struct{}, 1)}
	c.mailboxes.Store(token, box)
	return box
}

func (m *mailbox) close() { m.conn.mailboxes.Delete(m.token) }

func (m *mailbox) put(r reply) {
	m.mutex.Lock()
	m.replies = append(m.replies, r)
	m.mutex.Unlock()
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

// take waits for replies.
func (m *mailbox) take(ctx context.Context) ([]reply, error) {
	select {
	case <-m.filled:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-m.conn.lifetime.Done():
		return nil, context.Cause(m.conn.lifetime)
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	replies := m.replies
	m.replies = nil
	return replies, nil
}
