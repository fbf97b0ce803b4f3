// Package pgurl turns a database URL into the settings that the relay and its commands share.
package pgurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Parse accepts what libpq accepts. Its errors never quote the URL, because no one can tell
// which part of a malformed URL is the password.
func Parse(url string) (*pgxpool.Config, error) {
	if url == "" {
		return nil, errors.New("there is no database URL")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("the database URL is not valid%s; the form is postgres://user:password@host:port/database, with special characters percent-encoded", cause(err))
	}
	conn := config.ConnConfig
	if strings.Contains(conn.Host+conn.Database, "@") && !strings.HasPrefix(conn.Host, "/") {
		return nil, errors.New("the database URL has an @ past its password; percent-encode special characters in the password")
	}
	// Named statements are session state, which a pooler in transaction mode loses.
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 5*time.Second)
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "outbox-relay")
	if conn.ValidateConnect == nil {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return config, nil
}

// Pool opens up to connections, at first use, and closes those that go unused for a minute.
func Pool(ctx context.Context, url string, connections int32) (*pgxpool.Pool, error) {
	config, err := Parse(url)
	if err != nil {
		return nil, err
	}
	config.MaxConns, config.MaxConnIdleTime = connections, time.Minute
	config.ConnConfig.Tracer = leaveReadOnly{}
	return pgxpool.NewWithConfig(ctx, config)
}

// ReadOnly reports the error of a connection that a failover has left on the old primary.
func ReadOnly(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == "25006"
}

// leaveReadOnly closes such a connection, so that its pool opens another.
type leaveReadOnly struct{}

func (leaveReadOnly) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (leaveReadOnly) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, end pgx.TraceQueryEndData) {
	if ReadOnly(end.Err) {
		conn.Close(ctx)
	}
}

// cause names the setting at fault, in words that are not taken from the URL.
func cause(err error) string {
	_, reason, _ := strings.Cut(err.Error(), "`: ")
	for _, setting := range []string{"sslmode", "TLS", "port", "connect_timeout", "target_session_attrs", "service"} {
		if strings.Contains(reason, setting) {
			return " (see its " + setting + " setting)"
		}
	}
	return ""
}
