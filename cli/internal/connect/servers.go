package connect

import (
	"context"
	"math/rand/v2"

	"github.com/ferry-migrate/ferry/core"
)

// Probe returns the source or the sink if it can tell its server from a clone, or nil.
func (c *Connection) Probe() core.ServerProbe {
	probe, ok := c.Source.(core.ServerProbe)
	if !ok {
		probe, _ = c.Sink.(core.ServerProbe)
	}
	return probe
}

// IsCloneOf reports whether two connections with the same address lead to different servers.
func (c *Connection) IsCloneOf(ctx context.Context, other *Connection) (bool, error) {
	first, second := c.Probe(), other.Probe()
	if first == nil || second == nil {
		return false, nil
	}
	signal := rand.Int64()
	lower, err := first.Signal(ctx, signal)
	if err != nil {
		return false, err
	}
	defer lower()
	same, err := second.Sees(ctx, signal)
	return err == nil && !same, err
}

// Database connects, and returns an address that is the same for all connections to one database. It locates a made-up
// table, with a schema in its name so that the connection's default schema doesn't matter.
func (c *Connection) Database(ctx context.Context) (string, error) {
	const table = "ferry.ferry"
	if c.Source != nil {
		return c.Source.Locate(ctx, table)
	}
	return c.Sink.Locate(ctx, table)
}

// SharesDatabase reports whether two connections lead to one database on one server.
func (c *Connection) SharesDatabase(ctx context.Context, other *Connection) (bool, error) {
	ours, err := c.Database(ctx)
	if err != nil {
		return false, err
	}
	theirs, err := other.Database(ctx)
	if err != nil || ours != theirs {
		return false, err
	}
	clone, err := c.IsCloneOf(ctx, other)
	return err == nil && !clone, err
}
