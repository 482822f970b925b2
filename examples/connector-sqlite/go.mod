module github.com/ferry-migrate/ferry/examples/connector-sqlite

go 1.26.0
