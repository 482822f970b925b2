module github.com/ferry-migrate/ferry/cli/ferry

go 1.26.0
