package command

// sendCommands are the commands for connectors that send to an API.
type sendCommands struct{}
