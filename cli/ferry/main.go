// Command ferry moves and reshapes data between PostgreSQL and MongoDB.
package main

import "github.com/ferry-migrate/ferry/cli/ferry/builtins"

func main() { builtins.Ferry().Main() }
