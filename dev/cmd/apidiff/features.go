package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// features lists the exported names of packages, and the members of every type of ours that those
// mention. The lines are such that a compatible change only ever adds some.
func features(packages []*types.Package) []string {
	l := lister{seen: map[*types.TypeName]bool{}}
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				l.object(object)
			}
		}
	}
	slices.Sort(l.lines)
	return l.lines
}

type lister struct {
	lines []string
	seen  map[*types.TypeName]bool
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func qualifier(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), workspace.Path+"/") }

func nameOf(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return qualifier(object.Pkg()) + "." + object.Name()
}

func (l *lister) object(object types.Object) {
	name := nameOf(object)
	switch object := object.(type) {
	case *types.Const:
		l.add("%s const %s = %s", name, l.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", name, l.spell(object.Type()))
	case *types.Func:
		l.add("%s %s", name, l.spell(object.Type()))
	case *types.TypeName:
		if spelled := l.spell(object.Type()); object.IsAlias() {
			l.add("%s = %s", name, spelled)
		}
	}
}

// describe lists a type of ours, the first time that it is mentioned.
func (l *lister) describe(t *types.Named) {
	object := t.Obj()
	if object.Pkg() == nil || !workspace.Ours(object.Pkg().Path()) || l.seen[object] {
		return
	}
	l.seen[object] = true
	name := nameOf(object)
	declared := name + " type" + l.typeParams(t.TypeParams())
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		l.add("%s struct", declared)
		if types.Comparable(t) {
			l.add("%s comparable", name)
		}
		l.fields(name, underlying)
	case *types.Interface:
		l.add("%s interface%s", declared, l.interfaceMethods(name, underlying))
	default:
		l.add("%s %s", declared, l.spell(underlying))
	}
	// A method of the value has both lines, so that moving it to the pointer removes one.
	for receiver, methods := range map[string]types.Type{"value": t, "pointer": types.NewPointer(t)} {
		for method := range types.NewMethodSet(methods).Methods() {
			if method.Obj().Exported() && !types.IsInterface(t) {
				l.add("%s.%s %s method %s", name, method.Obj().Name(), receiver, l.spell(method.Type()))
			}
		}
	}
}

func (l *lister) fields(name string, t *types.Struct) {
	for i := range t.NumFields() {
		field := t.Field(i)
		if field.Exported() {
			l.add("%s.%s field %s", name, field.Name(), l.spell(field.Type()))
		} else if embedded, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			l.fields(name, embedded)
		}
	}
}

// interfaceMethods lists each method, and returns all their names for the interface's own line,
// since a new method breaks those who implement it. Nobody else can if one is unexported.
func (l *lister) interfaceMethods(name string, t *types.Interface) string {
	if !t.IsMethodSet() {
		return " " + types.TypeString(t, qualifier)
	}
	var names []string
	for method := range t.Methods() {
		if method.Exported() {
			l.add("%s.%s method %s", name, method.Name(), l.spell(method.Type()))
			names = append(names, method.Name())
		}
	}
	if len(names) < t.NumMethods() {
		return " sealed"
	}
	return " {" + strings.Join(names, ", ") + "}"
}

// spell writes a type with aliases resolved and without the names of parameters.
func (l *lister) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		l.describe(t.Origin())
		return nameOf(t.Obj()) + list("[", "]", slices.Collect(t.TypeArgs().Types()), l.spell)
	case *types.TypeParam:
		return fmt.Sprint("$", t.Index())
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.spell(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", l.spell(t.Key()), l.spell(t.Elem()))
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + l.spell(t.Elem())
	case *types.Signature:
		return l.signature(t)
	default:
		return strings.ReplaceAll(types.TypeString(t, qualifier), "interface{}", "any")
	}
}

func (l *lister) signature(t *types.Signature) string {
	spell := func(v *types.Var) string { return l.spell(v.Type()) }
	params := list("", "", slices.Collect(t.Params().Variables()), spell)
	if t.Variadic() {
		params += "..."
	}
	return "func" + l.typeParams(t.TypeParams()) + "(" + params + ")" + list(" (", ")", slices.Collect(t.Results().Variables()), spell)
}

func (l *lister) typeParams(params *types.TypeParamList) string {
	return list("[", "]", slices.Collect(params.TypeParams()), func(p *types.TypeParam) string { return l.spell(p.Constraint()) })
}

// list joins items between brackets, or is empty if there are none.
func list[T any](open, shut string, items []T, spell func(T) string) string {
	if len(items) == 0 {
		return ""
	}
	spelled := make([]string, len(items))
	for i, item := range items {
		spelled[i] = spell(item)
	}
	return open + strings.Join(spelled, ", ") + shut
}
