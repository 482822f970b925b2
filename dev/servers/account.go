package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
)

// account is the user that a server runs as. The zero value is the current user.
type account struct{ uid, gid int }

func lookUpAccount(name string) (account, error) {
	found, err := user.Lookup(name)
	if err != nil {
		return account{}, fmt.Errorf("this server refuses to run as root, and there is no other user to run it as: %w", err)
	}
	uid, err := strconv.Atoi(found.Uid)
	if err != nil {
		return account{}, err
	}
	gid, err := strconv.Atoi(found.Gid)
	return account{uid, gid}, err
}

func (a account) isCurrent() bool { return a == account{} }

// command runs as the account, and in a process group of its own, so that Ctrl-C reaches only us.
func (a account) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = "/"
	cmd.SysProcAttr = a.attributes()
	return cmd
}

func (a account) canEnter(dir string) bool {
	return a.isCurrent() || a.command(context.Background(), "/bin/sh", "-c", `cd "$1"`, "sh", dir).Run() == nil
}

func (a account) own(path string) error {
	if a.isCurrent() {
		return nil
	}
	return os.Chown(path, a.uid, a.gid)
}
