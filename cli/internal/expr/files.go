package expr

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// FileReads returns the places of the calls of gridfs. Those inside an aggregate belong to its Arg.
func (e *Expr) FileReads() (places []diag.Position) {
	walk(e.root, nil, func(n, _ *syntax.Node) {
		if isCall(n, "gridfs") {
			places = append(places, e.locate(n.Span))
		}
	})
	return places
}

// gridfs compiles `gridfs`. Even with a constant id it is not computed here, since only a run can read a file.
func (c *compiler) gridfs(n *syntax.Node, args []*term) *term {
	bucket := c.setting(n, append(args, literal(n, ""))[1])
	id, source := c.toJSONB(n, []*term{c.oneValue(args[0])}), value.Excerpt(c.expr.text(n))
	return &term{Type: plain(bytea), node: n, eval: func(f *frame, rows value.Rows) arrow.Array {
		ids, out := value.Read(id.eval(f, rows)), core.NewBuilder(plain(bytea))
		for row := range rows.Count {
			if rows.Skips(row) || ids.IsNull(row) || f.err != nil || f.stop.Requested() {
				out.Null()
				continue
			}
			file, err := f.files(core.FileRequest{Bucket: bucket, ID: ids.Value(row).Bytes})
			switch {
			case err == nil:
				out.Bytes(file)
				f.room += roomPerByte * len(file) // the caller bounds the files of a batch
			case core.KindOf(err) == core.BadRecord:
				out.Null()
				f.fail(row, fmt.Errorf("%v, in `%s`", err, source)) //nolint:errorlint // the kind means a sink's refusal from here on
			default:
				out.Null()
				f.err = err
			}
		}
		return out.Finish()
	}}
}
