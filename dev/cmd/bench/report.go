package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

func (b *bench) report(ctx context.Context, out io.Writer, rows [][]string) error {
	binaries := []string{b.postgres.Binary}
	if b.mongo != nil {
		binaries = append(binaries, b.mongo.Members[0].Binary)
	}
	header := []string{"Workload", "Contender", "Seconds", "Range", "÷ " + baseline, "÷ " + floorName, "CPU seconds", "Peak MB", "Reads of each page"}
	fmt.Fprintf(out, "\n%s\nMedians of %d runs at scale %g, with `-state %s`, on %d cores (%s/%s).\n",
		tool.Table(header, rows), b.runs, b.scale, b.state, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	for _, binary := range binaries {
		banner, err := tool.Shell{}.Output(ctx, binary, "--version")
		if err != nil {
			return err
		}
		version, _, _ := strings.Cut(banner, "\n")
		fmt.Fprintln(out, strings.Replace(version, "db version", "MongoDB", 1))
	}
	return nil
}

func tableRows(workload string, results []result) (rows [][]string) {
	seconds := func(s sample) float64 { return s.seconds }
	ratio := func(r result, name string) string {
		i := slices.IndexFunc(results, func(other result) bool { return other.contender.name == name && other.err == nil })
		if i < 0 {
			return ""
		}
		return r.over(results[i])
	}
	for _, r := range results {
		if r.err != nil {
			rows = append(rows, []string{workload, r.contender.name, "failed or wrong", "", "", "", "", "", ""})
			continue
		}
		times := r.sorted(seconds)
		rows = append(rows, []string{
			workload, r.contender.name,
			fmt.Sprintf("%.2f", median(times)), fmt.Sprintf("%.2f to %.2f", times[0], times[len(times)-1]),
			ratio(r, baseline), ratio(r, floorName),
			fmt.Sprintf("%.2f", median(r.sorted(func(s sample) float64 { return s.cpuSeconds }))),
			fmt.Sprintf("%.0f", median(r.sorted(func(s sample) float64 { return s.peakMB }))), r.pageReads(),
		})
	}
	return rows
}

// over divides the time of each turn by another contender's in the same turn, and gives the median with the range.
func (r result) over(other result) string {
	ratios := make([]float64, min(len(r.samples), len(other.samples)))
	for i := range ratios {
		ratios[i] = r.samples[i].seconds / other.samples[i].seconds
	}
	slices.Sort(ratios)
	return fmt.Sprintf("%.2f (%.2f to %.2f)", median(ratios), ratios[0], ratios[len(ratios)-1])
}

func (r result) sorted(figure func(sample) float64) []float64 {
	figures := make([]float64, len(r.samples))
	for i, s := range r.samples {
		figures[i] = figure(s)
	}
	slices.Sort(figures)
	return figures
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
