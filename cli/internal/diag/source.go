package diag

import (
	"errors"
	"io"
	"os"
	"slices"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSourceBytes is the size of the largest config file.
const MaxSourceBytes = 16 << 20

// ErrSourceTooLarge is what [ReadSource] returns for a file over [MaxSourceBytes].
var ErrSourceTooLarge = errors.New("the file is larger than 16 MiB")

// Source is a config file's text, cut into lines as YAML cuts it.
type Source struct {
	File  string
	Text  string
	Runes []rune
	// starts holds the index in Runes of each line's first character.
	starts []int
}

// ReadSource reads a file as UTF-8, or as what its byte order mark says.
func ReadSource(file string) (*Source, error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > MaxSourceBytes:
		return nil, ErrSourceTooLarge
	}
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(transform.NewReader(f, encoding.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	s := &Source{File: file, Text: string(text), starts: []int{0}}
	s.Runes = []rune(s.Text)
	for i, r := range s.Runes {
		if IsLineBreak(r) && (r != '\r' || i+1 == len(s.Runes) || s.Runes[i+1] != '\n') {
			s.starts = append(s.starts, i+1)
		}
	}
	return s, nil
}

// IsLineBreak reports whether r ends a line of YAML.
func IsLineBreak(r rune) bool {
	return r == '\n' || r == '\r' || r == 0x85 || r == 0x2028 || r == 0x2029
}

// Line returns a line without its break, or nothing if there is no such line.
func (s *Source) Line(line int) []rune {
	if line < 1 || line > len(s.starts) {
		return nil
	}
	runes := s.Runes[s.starts[line-1]:s.Offset(line+1, 1)]
	for len(runes) > 0 && IsLineBreak(runes[len(runes)-1]) {
		runes = runes[:len(runes)-1]
	}
	return runes
}

// Offset returns the index in Runes of a line and column.
func (s *Source) Offset(line, column int) int {
	if line > len(s.starts) {
		return len(s.Runes)
	}
	return min(s.starts[max(line, 1)-1]+max(column, 1)-1, len(s.Runes))
}

// Span returns the place of Runes[start:end], as far as it is on one line.
func (s *Source) Span(start, end int) Position {
	line, _ := slices.BinarySearch(s.starts, start+1)
	column := start - s.starts[line-1]
	return Position{File: s.File, Line: line, Column: column + 1, Width: max(1, min(end-start, len(s.Line(line))-column))}
}
