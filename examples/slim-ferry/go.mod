module github.com/ferry-migrate/ferry/examples/slim-ferry

go 1.26.0
