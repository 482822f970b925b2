// Bench times ferry beside its peers on the same servers, checks each result outside the tool that
// made it, and prints a Markdown table. The workloads are in workloads.go, and their data in dev/bench.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

type options struct {
	workloads, contenders string
	scale                 float64
	runs                  int
	state                 string
	binary                string
	log                   io.Writer
}

func main() {
	o := options{log: os.Stderr}
	flag.StringVar(&o.workloads, "workloads", "", "some of `"+strings.Join(workloadNames(), ",")+"` (default all)")
	flag.StringVar(&o.contenders, "contenders", "", "some of `"+strings.Join(contenderNames(), ",")+"` (default all that are on PATH)")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the numbers of rows by this")
	flag.IntVar(&o.runs, "runs", 3, "runs of each contender")
	flag.StringVar(&o.state, "state", "postgres", "the state backend of ferry run into PostgreSQL, postgres or file")
	flag.StringVar(&o.binary, "ferry", "", "the `binary` to time (default: build it)")
	flag.Parse()
	tool.Main(func(ctx context.Context, root string) error { return o.run(ctx, root, os.Stdout) })
}

func workloadNames() (names []string) {
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return names
}

func contenderNames() (names []string) {
	for _, w := range workloads() {
		for _, c := range w.contenders() {
			names = append(names, c.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func chosen(list, name string) bool {
	return list == "" || slices.Contains(strings.Split(list, ","), name)
}

func checkNames(list string, known []string) error {
	for name := range strings.SplitSeq(list, ",") {
		if list != "" && !slices.Contains(known, name) {
			return fmt.Errorf("`%s` is not one of %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (o options) check() error {
	if o.scale <= 0 || o.runs < 1 {
		return errors.New("`-scale` and `-runs` must be above zero")
	}
	if o.state != "postgres" && o.state != "file" {
		return errors.New("`-state` must be `postgres` or `file`")
	}
	return errors.Join(checkNames(o.workloads, workloadNames()), checkNames(o.contenders, contenderNames()))
}
