package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// PgBouncer pools every database and role of one Postgres in transaction mode.
type PgBouncer struct {
	Address string

	dir     string
	process Process
}

const pgbouncerConfig = `[databases]
* = host=%[1]s port=%[2]d auth_user=%[3]s
[pgbouncer]
listen_addr = %[1]s
listen_port = %[4]d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = %[5]d
max_client_conn = 500
server_idle_timeout = 2
; Handing out server connections in turn exposes any reliance on session state.
server_round_robin = 1
`

// StartPgBouncer starts the installed PgBouncer with poolSize connections per database and role.
func StartPgBouncer(postgres *Postgres, poolSize int) (*PgBouncer, error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		return nil, fmt.Errorf("install PgBouncer and put it on PATH: %w", err)
	}
	dir, err := os.MkdirTemp("", "outbox-pgbouncer-")
	if err != nil {
		return nil, err
	}
	port := FreePorts(1)
	b := &PgBouncer{Address: Address(port), dir: dir, process: Process{
		Command: func() *exec.Cmd { return unprivileged(dir, program, "pgbouncer.ini") },
		LogFile: filepath.Join(dir, "log"),
	}}
	config := fmt.Appendf(nil, pgbouncerConfig, Loopback, postgres.Port, Superuser, port, poolSize)
	err = errors.Join(
		os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), config, 0o600),
		os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%q %q\n", Superuser, postgres.Password), 0o600),
		handOver(dir),
		b.process.Start())
	if err == nil {
		err = b.process.await(listening(port))
	}
	if err != nil {
		b.Close()
	}
	return b, err
}

// Close ends PgBouncer and removes its files.
func (b *PgBouncer) Close() {
	b.process.Stop(syscall.SIGKILL)
	os.RemoveAll(b.dir)
}
