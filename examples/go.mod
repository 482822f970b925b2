module github.com/ferry-migrate/ferry/examples

go 1.26.0
