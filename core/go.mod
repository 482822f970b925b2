module github.com/ferry-migrate/ferry/core

go 1.26.0
