package main

import (
	"context"
	"os"
	"runtime/pprof"

	"github.com/ferry-migrate/ferry/cli/ferry/builtins"
)

func main() {
	f, _ := os.Create("/tmp/reshape/cpu.prof")
	pprof.StartCPUProfile(f)
	builtins.Ferry().RunWith(context.Background(), os.Args[1:], os.Stdout, os.Stderr)
	pprof.StopCPUProfile()
}
