package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Program is a command of this module, built into a directory of its own.
type Program struct{ Path string }

// Build compiles a package, named by its path inside the module, with extra flags for the go command.
func Build(pkg string, flags ...string) (*Program, error) {
	dir, err := os.MkdirTemp("", "outbox-build-")
	if err != nil {
		return nil, err
	}
	p := &Program{filepath.Join(dir, filepath.Base(pkg))}
	if err := goBuild(p.Path, "./"+pkg, flags...); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// goBuild works in this module's root, also when called from a module that depends on it.
func goBuild(output, pkg string, flags ...string) error {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/outboxrelay/outbox-relay").Output()
	if err != nil {
		return fmt.Errorf("find the module's source: %w", err)
	}
	return run(exec.Command("go", slices.Concat([]string{"-C", strings.TrimSpace(string(root)), "build", "-o", output}, flags, []string{pkg})...))
}

// Start runs the program in the background, with its log beside it.
func (p *Program) Start(args ...string) (*Process, error) {
	log, err := os.CreateTemp(filepath.Dir(p.Path), "log-")
	if err != nil {
		return nil, err
	}
	log.Close()
	process := &Process{Command: func() *exec.Cmd { return exec.Command(p.Path, args...) }, LogFile: log.Name()}
	return process, process.Start()
}

// Close removes the program and its logs.
func (p *Program) Close() { os.RemoveAll(filepath.Dir(p.Path)) }
