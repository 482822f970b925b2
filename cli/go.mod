module github.com/ferry-migrate/ferry/cli

go 1.26.0
