package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// janitorScript reads the pid of the running server, or an empty line when there is none. Its input
// ends when we close it or die, even by SIGKILL. Then it ends that server and removes its directory.
const janitorScript = `trap '' HUP INT TERM
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -"$2" "$pid"; then
	kill -CONT "$pid"
	tries=100
	while [ $((tries -= 1)) -gt 0 ] && kill -0 "$pid"; do sleep 0.05; done
fi
rm -rf "$1"`

// janitor is a process that cleans up after a server, since nothing in ours can once it is killed.
type janitor struct {
	cmd  *exec.Cmd
	pids io.WriteCloser
}

func startJanitor(dir string, kill syscall.Signal) (*janitor, error) {
	cmd := account{}.command(context.Background(), "/bin/sh", "-c", janitorScript, "janitor", dir, strconv.Itoa(int(kill)))
	pids, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &janitor{cmd, pids}, cmd.Start()
}

func (j *janitor) watch(pid int) { _, _ = fmt.Fprintln(j.pids, pid) }

// forget keeps the janitor from signalling a pid that another process may since have got.
func (j *janitor) forget() { _, _ = fmt.Fprintln(j.pids) }

func (j *janitor) finish() error { return errors.Join(j.pids.Close(), j.cmd.Wait()) }
