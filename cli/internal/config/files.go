package config

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

type configFile struct {
	path string
	// onlyFlows marks a file in which no secret belongs.
	onlyFlows bool
}

func (l *loader) checkDirectory() bool {
	dir := l.config.Dir
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		d := diag.New(diag.ConfigUnreadable, diag.Position{}, "the config directory `%s` does not exist", dir).
			WithHelp("name it with --config, or write one with `ferry init`; `profile` and `compare` can take --from URL instead")
		d.Next = "init --help"
		l.add(d)
	case err != nil:
		l.add(unreadable(dir, err))
	case !info.IsDir():
		l.add(diag.New(diag.ConfigUnreadable, diag.Position{}, "`%s` is a file, and the config is a directory", dir).
			WithHelp("did you mean `--config %s`?", filepath.Dir(dir)))
	case len(spellings(dir, "ferry")) == 0:
		d := diag.New(diag.ConfigUnreadable, diag.Position{}, "`%s` has no ferry.yaml", dir).
			WithHelp("name the config directory with --config, or write one with `ferry init`")
		if inner := filepath.Join(dir, "ferry"); len(spellings(inner, "ferry")) > 0 {
			d = d.WithHelp("did you mean `--config %s`?", inner)
		}
		l.add(d)
	default:
		return true
	}
	return false
}

// spellings returns those of name.yaml and name.yml that dir has.
func spellings(dir, name string) []string {
	return slices.DeleteFunc([]string{filepath.Join(dir, name+".yaml"), filepath.Join(dir, name+".yml")}, func(file string) bool {
		_, err := os.Lstat(file)
		return errors.Is(err, fs.ErrNotExist)
	})
}

// standardFile returns the path of one of the files with a fixed name, or "" if it is not there.
func (l *loader) standardFile(name string) string {
	found := spellings(l.config.Dir, name)
	if len(found) == 0 {
		return ""
	}
	l.markRead(found[0])
	if len(found) > 1 && l.markRead(found[1]) {
		l.add(diag.New(diag.DuplicateName, diag.Position{File: found[1]}, "there is both %s.yaml and %s.yml", name, name).WithHelp("keep one"))
	}
	return found[0]
}

// markRead notes that a file is part of the config. It reports whether the file is new, whichever path or link
// leads to it.
func (l *loader) markRead(file string) bool {
	file = realPath(file)
	isNew := !l.read[file]
	l.read[file] = true
	return isNew
}

func realPath(file string) string {
	if absolute, err := filepath.Abs(file); err == nil {
		file = absolute
	}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		return target
	}
	return file
}

// keepUnread returns the files that are new to the config, and marks them as read.
func (l *loader) keepUnread(files []string) []string {
	return slices.DeleteFunc(files, func(file string) bool { return !l.markRead(file) })
}

func (l *loader) flowFiles() []string {
	return l.keepUnread(l.glob(filepath.Join(l.config.Dir, "flows"), "**"))
}

func (l *loader) includedFiles(includes []word) (files []string, allFound bool) {
	allFound = true
	for _, include := range includes {
		matches := l.matchInclude(include)
		allFound = allFound && len(matches) > 0
		fresh := l.keepUnread(slices.Clone(matches))
		if len(fresh) == 0 && len(matches) > 0 {
			l.add(include.node.errorf(diag.IncludedTwice, "`%s` names only what is read already", include.text).WithHelp("remove this entry"))
		}
		files = append(files, fresh...)
	}
	return files, allFound
}

func (l *loader) matchInclude(include word) []string {
	if include.text == "" {
		return nil
	}
	file := l.resolve(include.text)
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		l.add(include.node.errorf(diag.BadInclude, "`%s` is a directory", include.text).
			WithHelp("did you mean `%s`?", path.Join(include.text, "**/*.yaml")))
		return nil
	} else if err == nil {
		return []string{file}
	}
	base, pattern := doublestar.SplitPattern(filepath.ToSlash(include.text))
	if !doublestar.ValidatePattern(pattern) {
		l.add(include.node.errorf(diag.BadInclude, "`%s` is not a valid glob", include.text))
		return nil
	}
	matches := l.glob(l.resolve(base), pattern)
	if len(matches) == 0 {
		var neighbours []string
		for _, neighbour := range l.glob(l.resolve(base), "*") {
			neighbours = append(neighbours, path.Join(base, filepath.Base(neighbour)))
		}
		l.add(l.suggest(include.node.errorf(diag.BadInclude, "`%s` matches no YAML file", include.text), include.text, neighbours))
	}
	return matches
}

// resolve makes a path from the config relative to the config directory.
func (l *loader) resolve(file string) string {
	if filepath.IsAbs(file) {
		return filepath.Clean(file)
	}
	return filepath.Join(l.config.Dir, file)
}

// glob returns the YAML files under base that match, in order. It passes over hidden names, which
// editors use for their own files, and follows links to directories, but to each only once.
func (l *loader) glob(base, pattern string) []string {
	var files []string
	visited := map[string]bool{}
	var walk func(relative string, depth int)
	walk = func(relative string, depth int) {
		dir := filepath.Join(base, relative)
		if depth < 0 || visited[realPath(dir)] {
			return
		}
		visited[realPath(dir)] = true
		children, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.add(unreadable(dir, err))
		}
		for _, child := range children {
			name, file := path.Join(relative, child.Name()), filepath.Join(dir, child.Name())
			switch info, err := os.Stat(file); {
			case strings.HasPrefix(child.Name(), "."):
			case err == nil && info.IsDir():
				walk(name, depth-1)
			case isYAML(name) && doublestar.MatchUnvalidated(pattern, name):
				files = append(files, file)
			}
		}
	}
	if strings.Contains(pattern, "**") {
		walk("", math.MaxInt)
	} else {
		walk("", strings.Count(pattern, "/"))
	}
	return files
}

func isYAML(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return extension == ".yaml" || extension == ".yml"
}

// warnOfStrayFiles catches a misspelt runtime.yaml, whose settings would be lost in silence.
func (l *loader) warnOfStrayFiles() {
	for _, file := range l.keepUnread(l.glob(l.config.Dir, "*")) {
		d := diag.New(diag.FileNotRead, diag.Position{File: file}, "`%s` is not part of the config", filepath.Base(file)).
			WithHelp("move it under flows/, or name it in `include:`")
		l.add(l.suggest(d, filepath.Base(file), []string{"connections.yaml", "runtime.yaml"}))
	}
}
