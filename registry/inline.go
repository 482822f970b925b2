package registry

// This function is never called. Connectors call these methods for each value, and don't import package core. The
// compiler inlines a method of such a package only if a package in between, like this one, has inlined it too.
var _ = func(b *Builder) {
	b.Int(0)
	b.Float(0)
	b.Bool(false)
	b.Bytes(nil)
	b.Text("")
	b.EndBytes(b.BeginBytes())
	b.Elem().EndArray()
	b.Member(0).EndStruct()
}
