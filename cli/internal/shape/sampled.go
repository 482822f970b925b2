package shape

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	values "github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

func isObjectID(native *core.Native) bool {
	return native != nil && strings.HasPrefix(native.Name, "objectId")
}

// isSampledReference reports whether a sample showed only ObjectIds in a field. Documents outside the sample may hold the same
// reference as a hex string or a DBRef, so a join or id_for accepts those too. The entity's own key is not read so, because an
// ObjectId and its hex text would be two records with one key.
func (r *relation) isSampledReference(path []string, field core.Field) bool {
	_, declared := r.declaredType(path)
	isOwnKey := !r.isElement && slices.Contains(r.entity.Key, path[0])
	return r.entity.Sampled && field.Type.Kind == core.KindText && isObjectID(field.Native) && !declared && !isOwnKey
}

// referencesAsText gives the text of each ObjectId or string, also inside a DBRef.
func referencesAsText(column arrow.Array) (_ arrow.Array, failures []expr.Failure) {
	out := core.NewBuilder(core.Type{Kind: core.KindText})
	for row := range column.Len() {
		v := convert.Referenced(jsonAt(column, row), true)
		if v.Kind() == core.JSONNull {
			out.Null()
			continue
		}
		if convert.TypeOf(v, true) == "objectId" {
			v = v.Member("$oid")
		}
		if v.Kind() == core.JSONString {
			if text, exact := v.Unquote(nil); exact {
				out.Bytes(text)
				continue
			}
		}
		out.Null()
		failures = append(failures, expr.Failure{Row: row, Err: fmt.Errorf("%s is no reference, and a sample showed only ObjectIds in its field", values.Excerpt([]byte(v)))})
	}
	return out.Finish(), failures
}
