module github.com/ferry-migrate/ferry/connector-postgres

go 1.26.0
