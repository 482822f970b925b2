package cli

import "github.com/ferry-migrate/ferry/cli/internal/fleet"

// The contract with a scheduler that spreads runs over machines. Module cli/temporal fulfils it.
type (
	// FleetSettings are a scheduler's command-line flags, and the way to connect to it.
	FleetSettings = fleet.Settings
	// FleetClient is a connection to a scheduler.
	FleetClient = fleet.Client
	// FleetJob is work for a fleet.
	FleetJob = fleet.Job
	// FleetWorker is what a process offers a fleet.
	FleetWorker = fleet.Worker
	// FleetRefusal is the error of a worker that must not touch a run.
	FleetRefusal = fleet.Refusal
)

// Fleet adds the `worker` command, and a scheduler's flags to the commands that load.
// newSettings is called once for each of those commands.
func (f *Ferry) Fleet(newSettings func() FleetSettings) *Ferry {
	f.fleet = newSettings
	return f
}
