module github.com/ferry-migrate/ferry/registry

go 1.26.0
