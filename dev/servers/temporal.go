package servers

import (
	"context"
	"strconv"
	"syscall"
)

// StartTemporal starts Temporal's development server, with the namespace `default` and those named.
// It keeps its history in memory.
func StartTemporal(ctx context.Context, namespaces ...string) (*Server, error) {
	return Start(ctx, Launch{
		Program: Program{
			Name: "temporal", Conda: "temporalio-cli", CondaVersion: "1",
			Help: "Install Temporal's command line, `temporal` (`brew install temporal`).",
		},
		Prepare: func(_ context.Context, s *Server) ([]string, error) {
			args := []string{"server", "start-dev", "--headless", "--ip", Host, "--port", strconv.Itoa(s.Port), "--log-level", "error"}
			for _, namespace := range namespaces {
				args = append(args, "--namespace", namespace)
			}
			return args, nil
		},
		Ready:      "Server:",
		StopSignal: syscall.SIGINT,
		KillSignal: syscall.SIGKILL,
	})
}
