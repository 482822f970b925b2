package diag

// Carrying a whole schema.
const (
	// BadCarry is an entry of `carry` whose two connections are the same or differ in type, or a second entry for one target.
	BadCarry Code = "F0140"
	// CarryRefused is something that keeps a schema from being carried, such as a missing program, extension, role or privilege.
	CarryRefused Code = "F0460"
	// SchemaDiffers is an object of a carried schema that the target lacks, or that has changed in the source.
	SchemaDiffers Code = "F0720"
)
