module github.com/ferry-migrate/ferry/state

go 1.26.0
