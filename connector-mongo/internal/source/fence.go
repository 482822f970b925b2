package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// The fence is the server's user write block. The server stores it, so it outlives ferry, a restart and an election.

var _ registry.Fencer = (*Source)(nil)

const noFence = "stop the writers yourself, and pass --no-fence"

func (s *Source) PlanFence(ctx context.Context, log registry.Log) ([]string, error) {
	if len(log.Targets) > 0 {
		return nil, registry.Refusal{{Message: "MongoDB can only block the writes to a whole cluster, and this one also has the run's targets", Help: noFence}}
	}
	user, err := s.User(ctx)
	if err != nil {
		return nil, err
	}
	if !user.May("setUserWriteBlockMode") || !user.May("listDatabases") {
		return nil, registry.Refusal{{
			Message: fmt.Sprintf("the user `%s` may not block writes", user.Name),
			Help: noFence + "; or run:\n" +
				`db.getSiblingDB("admin").createRole({role: "ferryFence", roles: [], privileges: [{resource: {cluster: true}, actions: ["setUserWriteBlockMode", "listDatabases"]}]})` +
				"\n" + grant(user, "ferryFence", "admin"),
		}}
	}
	others, err := s.OtherDatabases(ctx)
	if server.NotAllowed(err) {
		return nil, registry.Refusal{{Message: "the user may not list the cluster's databases, all of which the write block would stop", Help: noFence}}
	} else if err != nil {
		return nil, err
	}
	if others != nil {
		const named = 3
		list := "`" + strings.Join(others[:min(len(others), named)], "`, `") + "`"
		if len(others) > named {
			list += fmt.Sprintf(" and %d more", len(others)-named)
		}
		return nil, registry.Refusal{{Message: "MongoDB can only block the writes to a whole cluster, and this one also has " + list, Help: noFence}}
	}
	return []string{"block the whole cluster's writes with setUserWriteBlockMode, which also ends any index build; the roles `root` and `restore` write through it"}, nil
}

// InstallFence has nothing to put in place. The cluster may have gained a database since the plan.
func (s *Source) InstallFence(ctx context.Context, log registry.Log) error {
	_, err := s.PlanFence(ctx, log)
	return err
}

func (s *Source) CloseFence(ctx context.Context, log registry.Log) error {
	if _, err := s.PlanFence(ctx, log); err != nil {
		return err
	}
	return s.BlockWrites(ctx, true)
}

func (s *Source) LiftFence(ctx context.Context, _ registry.Log) error {
	err := s.BlockWrites(ctx, false)
	if server.NotAllowed(err) {
		return registry.Refusal{{Message: "the user may not lift the write block", Help: "as one who may, run: db.adminCommand({setUserWriteBlockMode: 1, global: false})"}}
	}
	return err
}

var _ registry.TransactionWaiter = (*Source)(nil)

func (s *Source) AwaitTransactions(ctx context.Context) error {
	err := s.Database.AwaitTransactions(ctx)
	if server.NotAllowed(err) {
		return registry.Refusal{{Message: "the MongoDB user needs the role `clusterMonitor` to see open transactions"}}
	}
	return err
}
