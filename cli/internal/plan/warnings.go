package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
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

// diagnoseTargetWarning places a sink's warning in the config. One about a column's values points at the expression that gives them,
// however deep that is nested, and names it in its help.
//
// There is none if that expression already calls a function that the help advises. A sink sees only the column's type, which those
// functions keep, so it would warn for ever. A warning about long numbers is also dropped if the expression can't give one.
func diagnoseTargetWarning(flow *Flow, target string, warning core.Problem) diag.List {
	at := Place(flow, target, warning.Column)
	if warning.Kind == core.WarnValuesMayNotFit {
		path := append([]string{warning.Column}, warning.Members...)
		if e := flow.Mapping.Expression(target, path...); e != nil && warning.MostDigits > 0 && e.FitsDigits(warning.MostDigits) {
			return nil
		}
		if column := columnAt(flow.Config.To[flow.TargetIndex(target)].Columns, path); column != nil && column.Expr != nil {
			node, err := syntax.Parse(column.Expr.Text)
			if err == nil && node.Form == syntax.Call && strings.Contains(warning.Help, "`"+node.Text+"(") {
				return nil
			}
			if at = column.Name.At; err == nil && (node.Form == syntax.Name || node.Form == syntax.Call) {
				warning.Help = strings.ReplaceAll(warning.Help, "…", column.Expr.Text)
			}
		}
	}
	return diag.List{DiagnoseWarning(diag.TargetWarning, at, warning)}
}

// checkLabels warns of the constants that a target's enums would refuse. It is no error, since no record need reach them.
func checkLabels(flow *Flow, target core.TargetPlan) (warnings diag.List) {
	for _, column := range target.Columns {
		e := flow.Mapping.Expression(target.Spec.Name, column.Name)
		if e == nil || column.Labels == nil || column.Type.Kind == core.KindArray && e.Type().Kind != core.KindArray { // that text is parsed
			continue
		}
		for _, literal := range e.Literals() {
			if !slices.Contains(column.Labels, literal.Text) {
				warnings.Add(diag.New(diag.NoSuchLabel, literal.At, "a record is rejected if it gives `%s` in `%s` the value `%s`, which is no label of `%s`",
					column.Name, target.Spec.Name, literal.Text, strings.TrimSuffix(column.Declared, "[]")).
					WithHelp("its labels are `%s`", strings.Join(column.Labels, "`, `")).Suggesting(literal.Text, column.Labels))
			}
		}
	}
	return warnings
}

// columnAt follows a path through nests and subdocuments. It returns nil for a column that comes from "*".
func columnAt(columns []config.Column, path []string) *config.Column {
	i := slices.IndexFunc(columns, func(column config.Column) bool { return column.Name.Value == path[0] })
	switch {
	case i < 0:
		return nil
	case len(path) == 1:
		return &columns[i]
	case columns[i].Nest != nil:
		return columnAt(columns[i].Nest.Columns, path[1:])
	default:
		return columnAt(columns[i].Document, path[1:])
	}
}
