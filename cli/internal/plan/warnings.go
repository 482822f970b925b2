package plan

import (
	"cmp"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/core"
)

var warningCodes = map[core.WarningKind]diag.Code{
	core.WarnRepeatedIDs:        diag.RepeatedIDs,
	core.WarnNamesAreData:       diag.NamesAreData,
	core.WarnTooManyFields:      diag.TooManyFields,
	core.WarnPartitionReadTwice: diag.PartitionReadTwice,
	core.WarnHeirNotRead:        diag.HeirNotRead,
	core.WarnSequenceLeft:       diag.SequenceLeft,
	core.WarnSequenceNotMoved:   diag.SequenceNotMoved,
	core.WarnLargeObjectsLeft:   diag.LargeObjectsLeft,
	core.WarnRuleLeft:           diag.RuleLeft,
	core.WarnCommentChanged:     diag.CommentChanged,
	core.WarnKeyUnindexed:       diag.KeyUnindexed,
	core.WarnSelfReference:      diag.SelfReference,
	core.WarnOldValuesKept:      diag.OldValuesKept,
	core.WarnValuesMayNotFit:    diag.ValuesMayNotFit,
	core.WarnDocumentsExpire:    diag.DocumentsExpire,
}

// DiagnoseWarning is [Diagnose] with the code of the warning's kind or, if that has none, a general one.
func DiagnoseWarning(general diag.Code, at diag.Position, warning core.Problem) diag.Diagnostic {
	return Diagnose(cmp.Or(warningCodes[warning.Kind], general), at, warning)
}

// heeded reports whether a column already calls a function that a warning about its values advises. A sink sees
// only the column's type, which those functions keep, so it would warn for ever.
func heeded(flow *Flow, targetName string, warning core.Problem) bool {
	if warning.Kind != core.WarnValuesMayNotFit {
		return false
	}
	for _, target := range flow.Config.To {
		for _, column := range target.Columns {
			if target.Name.Value == targetName && column.Name.Value == warning.Column && column.Expr != nil && column.Nest == nil {
				node, err := syntax.Parse(column.Expr.Text)
				return err == nil && node.Form == syntax.Call && strings.Contains(warning.Help, "`"+node.Text+"(")
			}
		}
	}
	return false
}
