module github.com/ferry-migrate/ferry/examples/acme-ferry

go 1.26.0
