// Tidy is `go mod tidy` for every module of the workspace, with the siblings taken from the checkout.
package main

import (
	"github.com/ferry-migrate/ferry/dev/internal/release"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

func main() { tool.Main(release.Tidy) }
