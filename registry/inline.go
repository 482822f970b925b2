package registry

// The compiler inlines a method of a package that a connector does not import only if a package in
// between has inlined it too. These are the ones that connectors call for each value.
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
