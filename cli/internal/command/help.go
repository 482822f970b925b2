package command

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
)

// examples returns command lines, without the binary's name, for a command or, given "", for the binary.
func examples(command string) []string {
	const copyAll = "copy --from mongodb://localhost/shop --to postgres://localhost/shop"
	return map[string][]string{
		"":             {copyAll, "init --from mongodb://localhost/shop --to postgres://localhost/shop", "plan", "run"},
		"copy":         {copyAll, "copy --normalize --exclude 'tmp_*'", "copy --mode replace --set runtime.on_error=dead_letter"},
		"init":         {"init --from mongodb://localhost/shop --to postgres://localhost/shop", "init --normalize --include 'order*' -c orders", "init --fit"},
		"profile":      {"profile --from mongodb://localhost/shop", "profile --include 'order*' --sample 10000 --html orders.html"},
		"validate":     {"validate", "validate -c staging --param tenant=42"},
		"plan":         {"plan", "plan --flow orders"},
		"run":          {"run --dry-run", "run", "run --mode sync --id nightly-0412", "run --flow orders --fail-on-dead-letters"},
		"resume":       {"resume 3f9c", "resume 3f9c --accept-changes"},
		"retry":        {"retry --failed 3f9c", "retry --dead-letters 3f9c"},
		"verify":       {"verify 3f9c"},
		"compare":      {"compare", "compare --from mongodb://localhost/shop --to postgres://localhost/shop"},
		"cutover":      {"cutover 3f9c", "cutover 3f9c --yes --timeout 10s", "cutover 3f9c --reopen"},
		"clean":        {"clean", "clean --yes"},
		"status":       {"status", "status 3f9c"},
		"dead-letters": {"dead-letters 3f9c", "dead-letters 3f9c --format json > rejected.jsonl"},
		"adjusted":     {"adjusted 3f9c", "adjusted 3f9c --format json > adjusted.jsonl"},
		"undo":         {"undo 3f9c", "undo 3f9c --yes", "undo 3f9c --force"},
		"preview":      {"preview"},
		"sends":        {"sends 3f9c > receipts.jsonl"},
		"resolve":      {"resolve 3f9c 1042 --sent"},
		"ids":          {"ids users > users.csv"},
		"schema":       {"schema --out ferry/schemas", "schema --reference"},
		"connectors":   {"connectors"},
		"completion":   {"completion bash > ~/.ferry.bash", "completion fish > ~/.config/fish/completions/ferry.fish"},
		"worker":       {"worker --temporal localhost:7233"},
	}[command]
}

func printHelp(options kong.HelpOptions, chosen *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, chosen); err != nil {
		return err
	}
	command, prefix := "", "\n  "+chosen.Model.Name+" "
	if selected := chosen.Selected(); selected != nil {
		command = selected.Name
	}
	lines := examples(command)
	if len(lines) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(chosen.Stdout, "\nExamples:%s%s\n", prefix, strings.Join(lines, prefix))
	return err
}
