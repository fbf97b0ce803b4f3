package testenv

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// cached returns a directory that fill has filled, once per machine and name.
func cached(name string, fill func(dir string) error) (string, error) {
	root, err := cacheRoot()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	dir := filepath.Join(root, name)
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.Mkdir(partial, 0o755); err != nil {
		return "", err
	}
	if err := fill(partial); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

func cacheRoot() (string, error) {
	if os.Geteuid() == 0 {
		// Postgres then runs as nobody, who cannot enter root's home.
		return "/var/cache/outbox-relay", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "outbox-relay"), err
}
