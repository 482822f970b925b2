package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

func featuresOf(t *testing.T, source string) []string {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", "package p; "+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check(workspace.Path+"/p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return features([]*types.Package{pkg})
}

func wantBreaking(t *testing.T, breaking bool, changes [][2]string) {
	t.Helper()
	for _, change := range changes {
		if removed := without(featuresOf(t, change[0]), featuresOf(t, change[1])); (len(removed) > 0) != breaking {
			t.Errorf("from `%s` to `%s` removes %q", change[0], change[1], removed)
		}
	}
}

func TestBreakingChangesRemoveALine(t *testing.T) {
	wantBreaking(t, true, [][2]string{
		{"func F() {}", "func G() {}"},
		{"func F(int) {}", "func F(int64) {}"},
		{"func F(...int) {}", "func F([]int) {}"},
		{"func F() {}", "func F() error { return nil }"},
		{"func F[T any]() {}", "func F[T comparable]() {}"},
		{"func F[A, B any](A) {}", "func F[A, B any](B) {}"},
		{"const C = 1", "const C = 2"},
		{"var V chan int", "var V <-chan int"},
		{"type T int", "type T string"},
		{"type T struct{ A, B int }", "type T struct{ A int }"},
		{"type T struct{ A int }", "type T struct{ A int; b []int }"},
		{"type T struct{ e }; type e struct{ A int }", "type T struct{ e }; type e struct{}"},
		{"type T int; func (T) M() {}", "type T int; func (*T) M() {}"},
		{"type I interface{ A() }", "type I interface{ A(); B() }"},
		{"type I interface{ A() }", "type I interface{ A(); b() }"},
		{"type I interface{ A() }", "type I interface{ A(int) }"},
		{"type I interface{ int | string }", "type I interface{ int }"},
		{"type A = t; type t struct{ X int }", "type A = t; type t struct{ X bool }"},
		{"func F() []*t { return nil }; type t struct{ X int }", "func F() []*t { return nil }; type t struct{}"},
	})
}

func TestCompatibleChangesRemoveNone(t *testing.T) {
	wantBreaking(t, false, [][2]string{
		{"func F() {}", "func F() {}; func G() {}"},
		{"func F(a int, f func(b any)) {}", "func F(c int, g func(d interface{})) {}"},
		{"func F[T any](T) {}", "func F[U any](U) {}"},
		{"type T struct{ A, b int }", "type T struct{ B, A int }"},
		{"type T int; func (*T) M() {}", "type T int; func (T) M() {}; func (T) N() {}"},
		{"type I interface{ A(); b() }", "type I interface{ A(); B(); b() }"},
		{"type T[E any] struct{ Next *T[E] }; func f() {}", "type T[F any] struct{ Next *T[F] }"},
	})
}
