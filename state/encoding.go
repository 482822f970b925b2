package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// encode gives one line of JSON, with its newline.
func encode(value any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // a source gets its bounds back as it spelled them
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("encoding the state: %w", err)
	}
	return line.Bytes(), nil
}

// decode leaves value alone if the column was null.
func decode(column []byte, value any) error {
	if len(column) == 0 {
		return nil
	}
	return damaged(json.Unmarshal(column, value))
}

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the stored state is damaged: %w", err)
}

// encodeLetter puts the record after a line with the rest. It stays as it came, since it may be
// nested more deeply than package json allows, which may be why it was rejected.
func encodeLetter(rejection registry.Rejection) ([]byte, error) {
	record := rejection.Record
	rejection.Record = nil
	line, err := encode(rejection)
	return append(line, record...), err
}

func decodeLetter(letter []byte) (registry.Rejection, error) {
	var rejection registry.Rejection
	line, record, _ := bytes.Cut(letter, []byte("\n"))
	err := decode(line, &rejection)
	if len(record) > 0 {
		rejection.Record = bytes.Clone(record)
	}
	return rejection, err
}

// A partition's attempts are text that SQL can append to without reading it: for each, a
// semicolon and its start, then, once it is over, a space, its end, a space and its quoted cause.
const (
	startAttempt = `attempts = attempts || ';' || cast({now} as text)`
	endAttempt   = `attempts = attempts || ' ' || cast({now} as text) || ' ' || $5`
)

func encodeCause(cause string) string {
	return strings.ReplaceAll(strconv.QuoteToASCII(cause), ";", `\x3b`)
}

func decodeAttempts(text string) ([]registry.AttemptRecord, error) {
	var attempts []registry.AttemptRecord
	for _, entry := range strings.Split(text, ";")[1:] {
		var attempt registry.AttemptRecord
		var started, ended int64
		var err error
		if strings.Contains(entry, " ") {
			_, err = fmt.Sscanf(entry, "%d %d %q", &started, &ended, &attempt.Cause)
			attempt.Ended = time.UnixMicro(ended).UTC()
		} else {
			started, err = strconv.ParseInt(entry, 10, 64)
		}
		if err != nil {
			return nil, damaged(err)
		}
		attempt.Started = time.UnixMicro(started).UTC()
		attempts = append(attempts, attempt)
	}
	return attempts, nil
}
