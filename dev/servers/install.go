package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// install puts the program under a prefix of its own, once. A conda prefix can't be renamed into
// place, so a marker file, written last, tells a whole installation from an interrupted one.
func (p Program) install(ctx context.Context, owner account) (string, error) {
	version := cmp.Or(p.demanded(), p.CondaVersion)
	if versionPattern.FindString(version) != version {
		return "", fmt.Errorf("%s is `%s`, which is no version number", p.VersionVariable, version)
	}
	dir, err := installDir(owner)
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(dir, strings.TrimSuffix(p.Name+"-"+version, "-"))
	binary, marker := filepath.Join(prefix, "bin", p.Name), filepath.Join(prefix, "installed")

	lock, err := tool.Lock(ctx, prefix+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	// The marker holds the prefix because binaries do too: they break if the checkout is moved.
	if text, err := os.ReadFile(marker); err == nil && string(text) == prefix {
		return binary, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	in := installation{prefix: prefix, lock: lock}
	if p.Conda != "" {
		err = in.fromConda(ctx, strings.TrimSuffix(p.Conda+"="+version, "="))
	} else {
		err = in.fromDebian(ctx, p.Debian, p.Name)
	}
	if err == nil {
		_, err = tool.Output(owner.command(ctx, binary, "--version"))
	}
	if err != nil {
		return "", err
	}
	return binary, os.WriteFile(marker, []byte(prefix), 0o644)
}

// installDir returns .servers, unless that is closed to the account that will run the program,
// as it is when root's checkout is in root's home.
func installDir(owner account) (string, error) {
	dir := os.Getenv("FERRY_SERVERS_DIR")
	if dir == "" {
		root, err := workspace.Root()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(root, ".servers")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil || owner.canEnter(dir) {
		return dir, err
	}
	// Only root gets here, and only root can write to /var.
	dir = "/var/cache/ferry-servers"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

type installation struct {
	prefix string
	lock   *os.File
}

// run gives the installer the lock, so that one that outlives us still keeps others out, and a
// umask that lets another user run what it installs.
func (in installation) run(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `umask 022; exec "$@"`, "sh"}, args...)...)
	cmd.ExtraFiles = []*os.File{in.lock}
	_, err := tool.Output(cmd)
	return err
}

func (in installation) fromConda(ctx context.Context, spec string) error {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if conda, err := exec.LookPath(name); err == nil {
			fmt.Fprintf(os.Stderr, "Installing %s from conda-forge into %s\n", spec, in.prefix)
			return in.run(ctx, conda, "create", "--yes", "--quiet", "--prefix", in.prefix, "--override-channels", "-c", "conda-forge", spec)
		}
	}
	return errors.New("none of micromamba, mamba and conda is on PATH")
}

// unpackScript unpacks a package, and those that it needs and the system lacks, under a prefix.
// It uses package lists of its own, so it needs no root, changes no system file and starts no service.
const unpackScript = `set -e
prefix=$1 package=$2 apt=$1/apt
mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$prefix/bin"
get() {
	apt-get -qq -o Dir::State::lists="$apt/lists" -o Dir::Cache="$apt" -o Dir::Cache::archives="$apt/archives" \
		-o Debug::NoLocking=1 "$@"
}
get update
get install --yes --download-only --reinstall --no-install-recommends "$package"
for deb in "$apt"/archives/*.deb; do dpkg-deb --extract "$deb" "$prefix"; done
rm -rf "$apt"`

// launcherScript runs the unpacked program of the same name with the unpacked libraries.
const launcherScript = `#!/bin/sh
prefix=${0%/bin/*}
for dir in "$prefix"/usr/lib/*-linux-*; do LD_LIBRARY_PATH=$dir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; done
export LD_LIBRARY_PATH
PATH=$prefix/usr/sbin:$prefix/usr/bin
exec "${0##*/}" "$@"
`

func (in installation) fromDebian(ctx context.Context, pkg, name string) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errors.New("conda-forge lacks it, and `apt-get` is not on PATH")
	}
	fmt.Fprintf(os.Stderr, "Unpacking the system's package %s into %s\n", pkg, in.prefix)
	if err := in.run(ctx, "/bin/sh", "-c", unpackScript, "sh", in.prefix, pkg); err != nil {
		return err
	}
	const mode fs.FileMode = 0o755
	launcher := filepath.Join(in.prefix, "bin", name)
	return errors.Join(os.WriteFile(launcher, []byte(launcherScript), mode), os.Chmod(launcher, mode))
}
