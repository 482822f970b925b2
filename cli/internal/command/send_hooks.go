package command

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
)

type approveFlags struct{}

func (s *session) approve(context.Context, *journal.Journal, approveFlags) error { return nil }

func (s *session) attachHosts(*journal.Journal) {}

func (s *session) settleHosts(context.Context, *journal.Journal) ([]journal.Check, error) {
	return nil, nil
}
