package release

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

// sum is a line of a go.sum. The version ends in /go.mod if the hash is of that file alone.
type sum struct {
	module.Version
	hash string
}

func readSums(dir string) ([]sum, error) {
	text, err := os.ReadFile(filepath.Join(dir, "go.sum"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var sums []sum
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			sums = append(sums, sum{module.Version{Path: fields[0], Version: fields[1]}, fields[2]})
		}
	}
	return sums, err
}

// writeSums writes a go.sum in the go command's order, or removes one that would be empty.
func writeSums(dir string, sums []sum) error {
	path := filepath.Join(dir, "go.sum")
	if len(sums) == 0 {
		return os.RemoveAll(path)
	}
	hashes := map[module.Version]string{}
	var versions []module.Version
	for _, s := range sums {
		hashes[s.Version] = s.hash
		versions = append(versions, s.Version)
	}
	module.Sort(versions)
	var text strings.Builder
	for _, v := range slices.Compact(versions) {
		text.WriteString(v.Path + " " + v.Version + " " + hashes[v] + "\n")
	}
	return replaceFile(path, []byte(text.String()))
}

func writeModFile(dir string, file *modfile.File) error {
	file.Cleanup()
	return replaceFile(filepath.Join(dir, "go.mod"), modfile.Format(file.Syntax))
}

// replaceFile never shows half a file to a build that is running.
func replaceFile(path string, text []byte) error {
	if err := os.WriteFile(path+".new", text, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
