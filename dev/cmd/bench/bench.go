package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/dev/internal/scratch"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/servers"
)

type bench struct {
	options
	// dir is dev/bench.
	dir      string
	postgres *servers.Postgres
	// origin and replicaSet are more servers, for the sources that are followed.
	origin     *servers.Postgres
	replicaSet *servers.Mongo
	mongo      *servers.Mongo
	mongoAdmin *scratch.Mongo
	sources    map[dataset]database
	// pageReads, if set, tells how often the source's mean page has been read from disk.
	pageReads func(context.Context) (float64, error)
	cleanup   tool.Cleanup
}

// result is all the runs of one contender on one workload.
type result struct {
	contender contender
	samples   []sample
	// err is why a run failed or was wrong. No time counts then.
	err error
}

type sample struct{ seconds, cpuSeconds, peakMB, pageReads float64 }

func (o options) run(ctx context.Context, root string, out io.Writer) (err error) {
	if err := o.check(); err != nil {
		return err
	}
	b := &bench{options: o, dir: filepath.Join(root, "dev", "bench"), sources: map[dataset]database{}}
	defer func() { err = errors.Join(err, b.cleanup.Run()) }()
	if b.binary, err = o.ferry(ctx, root); err != nil {
		return err
	}
	selected := slices.DeleteFunc(workloads(), func(w workload) bool { return !chosen(o.workloads, w.name) })
	usesMongo := func(w workload) bool { return w.source.system == mongo && w.live == nil || w.target == mongo }
	if err := b.startServers(ctx, slices.ContainsFunc(selected, usesMongo)); err != nil {
		return err
	}
	var rows [][]string
	var failures error
	for _, w := range selected {
		race := b.race
		if w.smallCache {
			race = b.raceFromSmallCache
		}
		results, err := race(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		rows = append(rows, tableRows(w.name, results)...)
		if slices.ContainsFunc(results, func(r result) bool { return r.err != nil && r.contender.isFerry() }) {
			failures = errors.Join(failures, fmt.Errorf("ferry failed on `%s`", w.name))
		}
	}
	return errors.Join(b.report(ctx, out, rows), failures)
}

func (o options) ferry(ctx context.Context, root string) (string, error) {
	if o.binary != "" {
		return filepath.Abs(o.binary)
	}
	return tool.BuildFerry(ctx, root)
}

// race runs the contenders in turn, round after round, so that a slow spell of the machine hits them all.
func (b *bench) race(ctx context.Context, w workload) (results []result, err error) {
	for _, c := range w.contenders() {
		switch {
		case !chosen(b.contenders, c.name):
		case c.available():
			results = append(results, result{contender: c})
		default:
			fmt.Fprintf(b.log, "%s: leaving out %s, which is not on PATH\n", w.name, c.name)
		}
	}
	if len(results) == 0 {
		return nil, nil
	}
	run := func(c contender) (sample, error) { return b.runLive(ctx, w, c) }
	if w.live == nil {
		want, err := b.rightResult(ctx, w)
		if err != nil {
			return nil, err
		}
		run = func(c contender) (sample, error) { return b.runOnce(ctx, w, c, want) }
	}
	if b.runs > 1 {
		// The first load pays for the server's new buffers and log files. Any error will come again.
		_, _ = run(results[0].contender)
	}
	for round := range b.runs {
		for i := range results {
			// Each round starts with another, so that none always follows the same one.
			if r := &results[(round+i)%len(results)]; r.err == nil && ctx.Err() == nil {
				var s sample
				if s, r.err = run(r.contender); r.err != nil {
					fmt.Fprintf(b.log, "%s: %s: %v\n", w.name, r.contender.name, r.err)
					continue
				}
				fmt.Fprintf(b.log, "%s: %s: %.2f s\n", w.name, r.contender.name, s.seconds)
				r.samples = append(r.samples, s)
			}
		}
	}
	return results, ctx.Err()
}

func (b *bench) rightResult(ctx context.Context, w workload) (want []scratch.Digest, err error) {
	db, err := b.seeded(ctx, w.source)
	if err != nil {
		return nil, err
	}
	if w.expected == "" {
		return db.digests(ctx, w.checks)
	}
	return b.inFreshTarget(ctx, w, func(shell tool.Shell) error { return runScript(ctx, shell, w.expected) })
}

// runOnce times a contender, and checks its result.
func (b *bench) runOnce(ctx context.Context, w workload, c contender, want []scratch.Digest) (s sample, err error) {
	got, err := b.inFreshTarget(ctx, w, func(shell tool.Shell) (err error) {
		if err = errors.Join(runScript(ctx, shell, c.before), b.checkpoint(ctx)); err == nil {
			s, err = b.measureReads(ctx, shell, c.script)
		}
		return errors.Join(err, runScript(ctx, shell, c.after))
	})
	if err != nil {
		return s, err
	}
	return s, w.compare(got, want)
}

func (w workload) compare(got, want []scratch.Digest) error {
	for i, check := range w.checks {
		if got[i] != want[i] {
			return fmt.Errorf("the %d rows of `%s` are not the %d right ones", got[i].Count, check, want[i].Count)
		}
	}
	return nil
}

// inFreshTarget calls fill with a shell for a new target and a new directory, and digests the result.
func (b *bench) inFreshTarget(ctx context.Context, w workload, fill func(tool.Shell) error) (digests []scratch.Digest, err error) {
	var cleanup tool.Cleanup
	defer func() { err = errors.Join(err, cleanup.Run()) }()
	target, err := b.newDatabase(ctx, w.target, &cleanup)
	if err != nil {
		return nil, err
	}
	dir, err := cleanup.TempDir()
	if err != nil {
		return nil, err
	}
	shell := tool.Shell{Dir: dir, Env: slices.Concat(b.sources[w.source].env("SOURCE"), target.env("TARGET"), []string{
		"ROWS=" + b.rows(w.source), "DATA=" + filepath.Join(b.dir, "data"), "PSQLRC=" + os.DevNull,
		"FERRY=" + b.binary, "FERRY_CONFIG=" + filepath.Join(dir, "ferry"), "FERRY_WORK_DIR=" + filepath.Join(dir, "work"),
	})}
	if b.mongo != nil {
		shell.Env = append(shell.Env, "MONGO_URL="+b.mongo.URL)
	}
	if w.latency > 0 {
		address := b.postgres.Address()
		if w.source.system == mongo {
			address = b.mongo.Members[0].Address()
		}
		link, err := slowLink(address, w.latency)
		if err != nil {
			return nil, err
		}
		cleanup.Add(link.Close)
		for i := range shell.Env {
			shell.Env[i] = strings.Replace(shell.Env[i], address, link.Addr().String(), 1)
		}
	}
	config, err := w.config(b.dir, b.state)
	if err = errors.Join(err, tool.WriteFiles(dir, config), runScript(ctx, shell, w.before)); err != nil {
		return nil, err
	}
	if err := fill(shell); err != nil {
		return nil, err
	}
	return target.digests(ctx, w.checks)
}

func runScript(ctx context.Context, shell tool.Shell, script string) error {
	_, err := measure(ctx, shell, script)
	return err
}

// measure runs a script. The CPU time is of all its processes, and the memory of the largest.
func measure(ctx context.Context, shell tool.Shell, script string) (sample, error) {
	cmd := shell.Command(ctx, "bash", "-euo", "pipefail", "-c", script)
	cmd.WaitDelay = time.Second
	forgetOwnPeak()
	start := time.Now()
	if _, err := tool.Output(cmd); err != nil {
		return sample{}, err
	}
	elapsed, state := time.Since(start), cmd.ProcessState
	return sample{seconds: elapsed.Seconds(), cpuSeconds: (state.UserTime() + state.SystemTime()).Seconds(), peakMB: peakMB(state)}, nil
}
