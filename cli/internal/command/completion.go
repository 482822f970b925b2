package command

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// completionCommand writes its scripts from kong's model of the command line. The libraries for kong are built on
// posener/complete, which has no descriptions, and serves zsh only through its emulation of bash.
type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCommand) Run(s *session, chosen *kong.Context) error {
	var script strings.Builder
	map[string]func(io.Writer, *kong.Node){"bash": completeBash, "zsh": completeZsh, "fish": completeFish}[c.Shell](&script, chosen.Model.Node)
	completion := struct {
		Shell  string `json:"shell"`
		Script string `json:"script"`
	}{c.Shell, script.String()}
	return s.result("completion", completion, func(w io.Writer) { _, _ = io.WriteString(w, completion.Script) })
}

var notInFunctions = regexp.MustCompile(`\W`)

func functionName(root *kong.Node) string {
	return "_" + notInFunctions.ReplaceAllString(root.Name, "_")
}

func commandsOf(root *kong.Node) []*kong.Node {
	return slices.DeleteFunc(slices.Clone(root.Children), func(command *kong.Node) bool { return command.Hidden })
}

func flagsOf(nodes ...*kong.Node) (flags []*kong.Flag) {
	for _, node := range nodes {
		flags = append(flags, node.Flags...)
	}
	return slices.DeleteFunc(flags, func(flag *kong.Flag) bool { return flag.Hidden })
}

func spellings(flag *kong.Flag) []string {
	if flag.Short == 0 {
		return []string{"--" + flag.Name}
	}
	return []string{"--" + flag.Name, "-" + string(flag.Short)}
}

func choices(value *kong.Value) string { return strings.ReplaceAll(value.Enum, ",", " ") }

// arguments are the fixed words that a command takes, if any.
func arguments(command *kong.Node) string {
	if len(command.Positional) == 0 {
		return ""
	}
	return choices(command.Positional[0])
}

func completeBash(w io.Writer, root *kong.Node) {
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }
	var names []string
	for _, command := range commandsOf(root) {
		names = append(names, command.Name)
	}
	line("%s() {\n\tlocal cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD-1]} word command= words= flags= option=-W", functionName(root))
	line("\t[[ $cur == = ]] && cur=\n\t[[ $prev == = ]] && prev=${COMP_WORDS[COMP_CWORD-2]}")
	line("\tfor word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n\t\tcase $word in %s) command=$word; break ;; esac\n\tdone", strings.Join(names, "|"))
	line("\tcase $command in")
	for _, node := range append(commandsOf(root), root) {
		pattern, words, flags := node.Name, arguments(node), flagsOf(node, root)
		if node == root {
			pattern, words, flags = "*", strings.Join(names, " "), flagsOf(root)
		}
		var all []string
		var values strings.Builder
		for _, flag := range flags {
			all = append(all, "--"+flag.Name)
			if names := strings.Join(spellings(flag), "|"); flag.PlaceHolder == "DIR" {
				fmt.Fprintf(&values, " %s) option=-A words=directory ;;", names)
			} else if !flag.IsBool() {
				fmt.Fprintf(&values, " %s) words=%s ;;", names, shellQuote(choices(flag.Value)))
			}
		}
		line("\t%s)\n\t\twords=%s flags=%s\n\t\tcase $prev in%s esac ;;", pattern, shellQuote(words), shellQuote(strings.Join(all, " ")), values.String())
	}
	line("\tesac\n\t[[ $cur == -* ]] && option=-W words=$flags\n\t[[ $option == -A ]] && compopt -o filenames 2>/dev/null")
	line("\tCOMPREPLY=()\n\twhile IFS= read -r word; do COMPREPLY+=(\"$word\"); done < <(compgen $option \"$words\" -- \"$cur\")\n}")
	line("complete -F %s %s", functionName(root), shellQuote(root.Name))
}

func completeZsh(w io.Writer, root *kong.Node) {
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }
	escape := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	specs := func(flags []*kong.Flag) (all string) {
		for _, flag := range flags {
			for _, name := range spellings(flag) {
				spec := fmt.Sprintf("*%s[%s]", name, escape(flag.Help))
				switch {
				case flag.IsBool():
				case flag.PlaceHolder == "DIR":
					spec += ":directory:_files -/"
				default:
					spec += fmt.Sprintf(":%s:(%s)", flag.Name, choices(flag.Value))
				}
				all += " \\\n\t\t" + shellQuote(spec)
			}
		}
		return all
	}
	line("#compdef %s\n%s() {\n\tlocal context state state_descr line\n\tlocal -A opt_args\n\tlocal -a names=(", root.Name, functionName(root))
	for _, command := range commandsOf(root) {
		line("\t\t%s", shellQuote(command.Name+":"+command.Help))
	}
	line("\t)\n\t_arguments '1: :->command' '*:: :->rest'%s", specs(flagsOf(root)))
	line("\tcase $state:$words[1] in\n\tcommand:*) _describe command names ;;")
	for _, command := range commandsOf(root) {
		line("\trest:%s) _arguments '*:argument:(%s)'%s ;;", command.Name, arguments(command), specs(flagsOf(command, root)))
	}
	line("\tesac\n}\ncompdef %s %s", functionName(root), shellQuote(root.Name))
}

func completeFish(w io.Writer, root *kong.Node) {
	quote := func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text) + "'" }
	complete := func(options string) { _, _ = fmt.Fprintf(w, "complete -c %s %s\n", quote(root.Name), options) }
	offer := func(condition string, flags []*kong.Flag) {
		for _, flag := range flags {
			options := condition + "-l " + flag.Name
			if flag.Short != 0 {
				options += " -s " + string(flag.Short)
			}
			if flag.PlaceHolder == "DIR" {
				options += " -x -a '(__fish_complete_directories)'"
			} else if !flag.IsBool() {
				options += " -x -a " + quote(choices(flag.Value))
			}
			complete(options + " -d " + quote(flag.Help))
		}
	}
	complete("-f")
	offer("", flagsOf(root))
	var names []string
	for _, command := range commandsOf(root) {
		names = append(names, command.Name)
	}
	for _, command := range commandsOf(root) {
		complete(fmt.Sprintf("-n 'not __fish_seen_subcommand_from %s' -a %s -d %s", strings.Join(names, " "), command.Name, quote(command.Help)))
		within := fmt.Sprintf("-n '__fish_seen_subcommand_from %s' ", command.Name)
		if offer(within, flagsOf(command)); arguments(command) != "" {
			complete(within + "-a " + quote(arguments(command)))
		}
	}
}
