package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
)

const (
	// secretVariable takes the place of secretFile, which is in the work directory.
	secretVariable = "FERRY_SECRET"
	secretFile     = "secret"
	shortestSecret = 20
)

// key derives a key for a purpose from the secret, which is never stored on a target. If there is no secret, it makes one if
// create is set, and otherwise returns nil.
func (e *Engine) key(purpose string, create bool) (seal.Key, error) {
	secret, from := "", secretVariable
	if e.LookupEnv != nil {
		secret, _ = e.LookupEnv(secretVariable)
	}
	if secret == "" {
		from = filepath.Join(e.WorkDir.Path, secretFile)
		content, err := os.ReadFile(from)
		switch absent := errors.Is(err, fs.ErrNotExist); {
		case err != nil && !create:
			return nil, nil
		case absent:
			content, err = e.WorkDir.makeSecret(from)
		}
		if secret = string(content); err != nil {
			return nil, diag.NotWritten("the secret", err)
		}
	}
	if secret = strings.TrimSpace(secret); len(secret) < shortestSecret {
		return nil, diag.List{diag.New(diag.Usage, diag.Position{}, "the secret in %s has fewer than %d characters", from, shortestSecret).
			WithHelp("use a random one, such as `openssl rand -hex 16` prints")}
	}
	e.Redactor.Add(secret)
	return seal.Derive(secret, purpose), nil
}

// makeSecret stores a new secret at path, and returns what is there afterwards. If two processes race, both get the first one's.
func (w WorkDir) makeSecret(path string) ([]byte, error) {
	dir, err := w.Make()
	if err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(dir, secretFile)
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(rand.Text() + "\n")
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Link(draft.Name(), path)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}

// unseal gives a journal the key of its run, unless it has one. toWrite makes a secret if the run may need one.
func (e *Engine) unseal(j *journal.Journal, toWrite bool) (err error) {
	key := j.Privacy.Key
	if key == nil {
		key, err = e.key("run "+j.Run, toWrite && j.Plan.Masks())
	}
	j.Unseal(journal.Privacy{
		Key: key, Dir: filepath.Join(e.WorkDir.ofRun(j.Run), "rejected"), Exposed: e.Config.Runtime.State.Backend.Value != config.FileBackend,
	})
	return err
}

// checkSecret refuses to go on with a run whose progress this process can't read.
func (e *Engine) checkSecret(ctx context.Context, j *journal.Journal) error {
	needs, err := j.NeedsSecret(ctx)
	if err != nil {
		return e.Connections.ExplainStore(err)
	}
	if needs {
		return diag.List{diag.New(diag.SecretMissing, diag.Position{}, "run %s has sealed the values that its flows may be masking, with a secret that this process lacks", j.Run).
			WithHelp("use the run's work directory, or set %s as the run had it, or to the content of the file `%s` there", secretVariable, secretFile)}
	}
	return nil
}
