// Demo builds ferry and runs the migration in examples/demo, on servers that it starts.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/ferry-migrate/ferry/dev/internal/demo"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

func main() {
	keep := flag.Bool("keep", false, "keep the databases until Ctrl-C, to look around")
	flag.Parse()
	tool.Main(func(ctx context.Context, root string) error {
		fmt.Println("Building bin/ferry")
		binary, err := tool.BuildFerry(ctx, root)
		if err != nil {
			return err
		}
		return demo.Demo{Root: root, Binary: binary, Out: os.Stdout, Keep: *keep}.Run(ctx)
	})
}
