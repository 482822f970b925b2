package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

// Program says how to find or install a program.
type Program struct {
	// Name is the file's name. The program must print its version when given --version.
	Name string
	// Places are globs of directories to search after PATH.
	Places []string
	// Oldest and Newest bound the major version. A zero Newest is no bound.
	Oldest, Newest int
	// VersionVariable names a variable that, if set, demands a version such as 13 or 8.0.
	VersionVariable string
	// Version, if set, is demanded in its place.
	Version string
	// Conda is the conda-forge package that has the program, and CondaVersion its version by default.
	Conda, CondaVersion string
	// Debian is the Debian package to unpack, for a program that conda-forge lacks.
	Debian string
	// RefusesRoot makes root run the program as the user `nobody`.
	RefusesRoot bool
	// Help says what to install when all else fails.
	Help string
}

// Find returns the path of an installed binary of a suitable version. If there is none, it
// installs one into the checkout's .servers directory, or into FERRY_SERVERS_DIR.
func (p Program) Find(ctx context.Context) (string, error) {
	owner, err := p.account()
	if err != nil {
		return "", err
	}
	for _, path := range p.candidates() {
		// This runs as the server will, which passes over a binary that its user can't reach.
		if banner, err := tool.Output(owner.command(ctx, path, "--version")); err == nil && p.accepts(banner) {
			return filepath.EvalSymlinks(path)
		}
	}
	path, err := p.install(ctx, owner)
	if err != nil {
		name := strings.TrimSpace(p.Name + " " + p.demanded())
		return "", errors.Join(fmt.Errorf("found no usable `%s`, and could not install it: %w", name, err), errors.New(p.Help))
	}
	return path, nil
}

func (p Program) account() (account, error) {
	if p.RefusesRoot && os.Geteuid() == 0 {
		return lookUpAccount("nobody")
	}
	return account{}, nil
}

func (p Program) demanded() string { return cmp.Or(p.Version, os.Getenv(p.VersionVariable)) }

func (p Program) candidates() []string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	for _, place := range p.Places {
		matches, _ := filepath.Glob(place)
		slices.Reverse(matches) // the newest version first
		dirs = append(dirs, matches...)
	}
	var paths []string
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, p.Name)); err == nil && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

var versionPattern = regexp.MustCompile(`(\d+)(\.\d+)*`)

// accepts reports whether the output of --version names a version that will do.
func (p Program) accepts(banner string) bool {
	match := versionPattern.FindStringSubmatch(banner)
	if match == nil {
		return false
	}
	if demanded := p.demanded(); demanded != "" {
		return strings.HasPrefix(match[0]+".", demanded+".")
	}
	major, err := strconv.Atoi(match[1])
	return err == nil && major >= p.Oldest && (p.Newest == 0 || major <= p.Newest)
}
