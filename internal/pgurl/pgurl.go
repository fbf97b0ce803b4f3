// Package pgurl turns a database URL into the settings that the relay and its commands share.
package pgurl

import (
	"cmp"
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
