package calendar

import (
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // for machines that have no zone database

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Zone is a time zone.
type Zone struct{ location *time.Location }

// LoadZone returns UTC, or a zone with a name such as Europe/Paris. It refuses other names, as
// their meaning surprises: in PostgreSQL, CET has no summer time, and +02 is west of Greenwich.
func LoadZone(name string) (Zone, error) {
	if strings.EqualFold(name, "UTC") || strings.EqualFold(name, "GMT") {
		return Zone{time.UTC}, nil
	}
	if strings.Contains(name, "/") {
		if location, err := time.LoadLocation(name); err == nil {
			return Zone{location}, nil
		}
	}
	return Zone{}, fmt.Errorf("unknown time zone `%s`; use UTC or a name such as Europe/Paris", value.Excerpt(name))
}

func (z Zone) offset(unix int64) int64 {
	_, seconds := time.Unix(unix, 0).In(z.location).Zone()
	return int64(seconds)
}

func unixSeconds(timestamp int64) int64 {
	seconds, _ := floorDiv(timestamp, Second)
	return seconds + core.Epoch
}

// Local returns what the zone's clocks show at an instant.
func (z Zone) Local(instant int64) (int64, error) {
	return Shift(instant, z.offset(unixSeconds(instant))*Second)
}

// Instant returns the instant at which the zone's clocks show a local time. If the clocks go back and show it twice, that is
// the later instant. If they go forward and skip it, it is read with the offset from before the change.
func (z Zone) Instant(local int64) (int64, error) {
	unix := unixSeconds(local)
	offset := z.offset(unix + 86_400)
	if z.offset(unix-offset) != offset {
		offset = z.offset(unix - 86_400)
	}
	return Shift(local, -offset*Second)
}
