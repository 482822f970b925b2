module github.com/ferry-migrate/ferry/connector-mongo

go 1.26.0
