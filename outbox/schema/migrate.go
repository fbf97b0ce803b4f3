package schema

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outboxrelay/outbox-relay/internal/ddl"
)

// Database is a *pgx.Conn or a *pgxpool.Pool.
type Database interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Statements here are never prepared, so that they pass any pooler.
const unprepared = pgx.QueryExecModeExec

// Migrate brings the outbox up to Version and returns the version that it found. Any number
// of callers may run it at once. It also repairs numbering after an upgrade that reset sequences.
func Migrate(ctx context.Context, db Database, name Name) (found int, err error) {
	if err := name.Validate(); err != nil {
		return 0, err
	}
	err = ddl.Run(ctx, db, func(tx pgx.Tx) (err error) {
		found, err = migrate(ctx, tx, name)
		return err
	})
	return found, err
}

func migrate(ctx context.Context, tx pgx.Tx, name Name) (int, error) {
	found, schemaExists, err := installedVersion(ctx, tx, name)
	if err != nil || found > Version {
		return found, err
	}
	steps, err := stepsAfter(name, found)
	if err != nil {
		return found, err
	}
	if schemaExists {
		// Even with IF NOT EXISTS this needs a right on the database that the schema's owner may lack.
		steps = strings.TrimPrefix(steps, name.Expand("CREATE SCHEMA IF NOT EXISTS @schema@;"))
	}
	if _, err := tx.Exec(ctx, steps); err != nil {
		return found, err
	}
	return found, repairNumbering(ctx, tx, name)
}

// A query sees what a migrator just committed; a cached catalog look-up may not.
const installedSQL = `
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
    EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'schema_version')`

func installedVersion(ctx context.Context, tx pgx.Tx, name Name) (version int, schemaExists bool, err error) {
	var installed bool
	if err := tx.QueryRow(ctx, installedSQL, unprepared, name.String()).Scan(&schemaExists, &installed); err != nil || !installed {
		return 0, schemaExists, err
	}
	err = tx.QueryRow(ctx, name.Expand(`SELECT max(version) FROM @schema@.schema_version`), unprepared).Scan(&version)
	return version, true, err
}

// ErrUnusable marks a database that answers, but that a relay cannot work on as it is.
var ErrUnusable = errors.New("the outbox is not usable")

// Check returns an error that wraps ErrUnusable, and names the cure, unless the installed
// schema is within one version of this release and its numbering is intact.
func Check(ctx context.Context, db Database, name Name) error {
	if err := name.Validate(); err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		version, _, err := installedVersion(ctx, tx, name)
		const insufficientPrivilege = "42501"
		if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.Code == insufficientPrivilege {
			return fmt.Errorf("%w: %s; as its owner, run SELECT %s.grant_access(relay => '<this role>')", ErrUnusable, failure.Message, name)
		}
		switch {
		case err != nil:
			return err
		case version == 0:
			return fmt.Errorf(`%w: schema %q is not installed; run "outbox-relay migrate"`, ErrUnusable, name)
		case version < Version-1:
			return fmt.Errorf(`%w: schema %q has version %d and this release needs %d; run "outbox-relay migrate"`, ErrUnusable, name, version, Version)
		case version > Version+1:
			return fmt.Errorf("%w: schema %q has version %d and this release knows %d; upgrade outbox-relay", ErrUnusable, name, version, Version)
		}
		broken, err := numberingBroken(ctx, tx, name)
		if broken {
			return errSequenceReset
		}
		return err
	})
}
