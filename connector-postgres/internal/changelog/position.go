package changelog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/ferry-migrate/ferry/registry"
)

// position is a [registry.Position].
type position struct {
	// LSN is at or before the commit of each transaction that Snapshot doesn't show.
	LSN      pglogrepl.LSN `json:"lsn"`
	Snapshot string        `json:"snapshot"`
	// Timeline changes at a failover, and Publications when those are altered or made again.
	Timeline     string `json:"timeline"`
	Publications string `json:"publications"`
	// Tables has a stamp for each entity, by OID.
	Tables map[uint32]stamp `json:"tables"`
	// Others are the tables that the database had when the log of a whole schema was opened, and that it leaves out.
	Others []uint32 `json:"others,omitempty"`
}

// stamp summarizes what the catalog said of one entity, so that the next round can tell whether that has changed.
type stamp struct {
	Level registry.CoverageLevel `json:"l"`
	// Storage digests all that can change the entity's rows without an event in the log, such as a rewrite. It is empty
	// if a partition is not published yet.
	Storage string `json:"s,omitempty"`
	// Membership digests the entries of its tables in the publication.
	Membership string `json:"m,omitempty"`
}

var errDamagedPosition = errors.New("the stored position in the source's log is damaged")

func parsePosition(stored registry.Position) (position, snapshot, error) {
	var p position
	if json.Unmarshal(stored, &p) != nil || p.LSN == 0 {
		return p, snapshot{}, errDamagedPosition
	}
	seen, err := parseSnapshot(p.Snapshot)
	if err != nil {
		return p, seen, fmt.Errorf("%w: %w", errDamagedPosition, err)
	}
	return p, seen, nil
}

// snapshot is a pg_snapshot: the transactions below xmax had ended, except for those that were running.
type snapshot struct {
	xmax    uint64
	running []uint64
}

func parseSnapshot(text string) (s snapshot, err error) {
	parts := strings.Split(text, ":")
	if len(parts) != 3 {
		return s, fmt.Errorf("`%s` is not a snapshot", text)
	}
	if s.xmax, err = strconv.ParseUint(parts[1], 10, 64); err != nil || parts[2] == "" {
		return s, err
	}
	for part := range strings.SplitSeq(parts[2], ",") {
		id, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			return s, err
		}
		s.running = append(s.running, id)
	}
	slices.Sort(s.running)
	return s, nil
}

// widen turns the 32-bit id of a transaction in the log into its 64-bit id: the one nearest to xmax with those low
// bits. That is right because a slot keeps the server from getting 2^31 transactions ahead of it.
func (s snapshot) widen(xid uint32) uint64 {
	return s.xmax + uint64(int64(int32(xid-uint32(s.xmax))))
}

// shows reports whether a transaction that has committed is visible.
func (s snapshot) shows(xid uint64) bool {
	if xid >= s.xmax {
		return false
	}
	_, running := slices.BinarySearch(s.running, xid)
	return !running
}
