// Withservers runs a command with FERRY_TEST_POSTGRES_URL and FERRY_TEST_MONGO_URL set. It starts
// a server for each of them that is unset, stops it afterwards, and exits as the command did.
//
//	go run ./dev/cmd/withservers go test ./connector-postgres/...
package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"time"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/servers"
)

func main() {
	status := 0
	tool.Main(func(ctx context.Context, _ string) (err error) {
		status, err = run(ctx, os.Args[1:])
		return err
	})
	os.Exit(status)
}

func run(ctx context.Context, args []string) (status int, err error) {
	if len(args) == 0 {
		return 0, errors.New("give a command to run, such as `go test ./...`")
	}
	shared, err := servers.StartShared(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, shared.Close()) }()

	cmd := tool.Shell{Env: shared.Env()}.Command(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
