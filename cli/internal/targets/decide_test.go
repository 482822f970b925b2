package targets

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

var (
	table      = core.TargetShape{Identity: "1", Columns: []string{"id int"}}
	foreignKey = core.Step{Kind: core.StepForeignKey, Name: "fk"}
	tenRows    = Fingerprint{Rows: 10, Digest: [2]uint64{1, 1}}
	otherTen   = Fingerprint{Rows: 10, Digest: [2]uint64{2, 2}}
)

// after is a filled table that the run "old" has finished, and that the run "new" is about to write in a mode.
func after(mode core.Mode) *situation {
	return &situation{
		record: Record{
			TargetRecord: core.TargetRecord{Target: "t", Turn: 3, Run: "old", Holder: "them", Prepared: &table},
			History:      History{Format: Format, Mode: core.ModeInsert, Progress: Finished, Unwritten: &Fingerprint{}},
		},
		seen: Seen{Shape: table, Counted: true, Rows: 1},
		want: Want{
			Command: Start, Run: "new", Holder: "us", Binary: "ferry", Atomic: true, Writes: true, Planned: &Planned{Shape: table, Run: "old"},
			Target: &core.TargetPlan{Spec: core.TargetSpec{Name: "t", Mode: mode}, Exists: true, HadRows: true},
		},
	}
}

// during is a table, empty before, into which the run "new" has committed ten rows.
func during(command Command) *situation {
	c := after(core.ModeInsert)
	c.record.Run, c.record.Holder, c.record.Progress = "new", "us", Loading
	c.want.Command, c.want.Begun, c.want.Committed, c.want.Target.HadRows = command, true, 10, false
	c.seen.Rows, c.seen.Contents, c.seen.Unwritten = 10, &Contents{Rows: 10, AllOurs: true}, &Fingerprint{}
	return c
}

// mapped keys the table by id_for, with ten rows as the last run left them.
func (c *situation) mapped() *situation {
	c.want.IDs = &IDs{Name: "m", Stored: "c/m", Whole: true, Knows: func(run string) bool { return run != "elsewhere" }}
	c.record.Maps, c.seen.Mapped = []Map{{Name: "c/m", Run: c.record.Run, Left: &tenRows}}, &tenRows
	return c
}

func (c *situation) with(change func(*situation)) *situation {
	change(c)
	return c
}

func outcome(d Decision) string {
	switch {
	case d.Refusal != nil:
		return string(d.Refusal.Code)
	case d.ShutOut:
		return "fence"
	case d.Ask != Enough:
		return "ask"
	case d.Loses != "":
		return string(d.Undo) + ", losing"
	case d.Remains:
		return string(d.Undo) + ", leaving"
	case d.Undo != "":
		return string(d.Undo)
	default:
		return "go"
	}
}

func TestDecide(t *testing.T) {
	type s = situation
	unfinished := func(c *s) { c.record.Progress, c.record.Holder = Loading, "us" }
	upserting := func(c *s) { c.want.Target.Spec.Mode, c.record.Maps[0].Left = core.ModeUpsert, &Fingerprint{} }
	guarded := func(c *s) {
		c.want.Target.Spec.Mode, c.want.IDs.Guarded, c.seen.Mapped = core.ModeUpsert, true, &otherTen
	}
	for name, test := range map[string]struct {
		*situation
		want diag.Code
	}{
		"append after a finished run":        {after(core.ModeAppend), "go"},
		"append after an unfinished run":     {after(core.ModeAppend).with(unfinished), diag.RunUnfinished},
		"append after an abandoned run":      {after(core.ModeAppend).with(func(c *s) { c.record.Abandoned = "older" }), diag.RunUnfinished},
		"append after a run of format 1":     {after(core.ModeAppend).with(func(c *s) { c.record.History = History{} }), diag.RunUnfinished},
		"append to a table made anew":        {after(core.ModeAppend).with(unfinished).with(func(c *s) { c.record.Prepared = &core.TargetShape{Identity: "0"} }), "go"},
		"replace shuts a live run out first": {after(core.ModeReplace).with(func(c *s) { c.record.Progress = Loading }), "fence"},
		"a plan shuts no one out":            {after(core.ModeReplace).with(func(c *s) { c.record.Progress, c.want.Command = Loading, Plan }), "go"},
		"an owed step is lost":               {after(core.ModeUpsert).with(func(c *s) { c.record.Owed = []core.Step{foreignKey} }), diag.RunUnfinished},
		"an owed step is taken on":           {after(core.ModeUpsert).with(func(c *s) { c.record.Owed, c.want.Target.Owes = []core.Step{foreignKey}, []core.Step{foreignKey} }), "go"},
		"taken since the plan":               {after(core.ModeUpsert).with(func(c *s) { c.record.Run = "third" }), diag.TargetRefused},
		"made anew since the plan":           {after(core.ModeUpsert).with(func(c *s) { c.seen.Shape.Identity = "2" }), diag.TargetRefused},
		"retyped since the plan":             {after(core.ModeUpsert).with(func(c *s) { c.seen.Shape.Columns = []string{"id text"} }), diag.TargetRefused},
		"filled since the plan":              {after(core.ModeInsert).with(func(c *s) { c.want.Target.HadRows = false }), diag.TargetRefused},

		"mapped rows as left":          {after(core.ModeUpsert).mapped(), "go"},
		"mapped rows not summed yet":   {after(core.ModeUpsert).mapped().with(func(c *s) { c.seen.Mapped = nil }), "ask"},
		"mapped rows changed":          {after(core.ModeUpsert).mapped().with(func(c *s) { c.seen.Mapped = &otherTen }), diag.IDsTaken},
		"mapped rows unknown":          {after(core.ModeAppend).mapped().with(func(c *s) { c.record.Maps = nil }), diag.IDsTaken},
		"mapped rows reused":           {after(core.ModeUpsert).mapped().with(func(c *s) { c.seen.Mapped, c.want.ReuseIDs = &otherTen, true }), "go"},
		"mapped rows all gone":         {after(core.ModeUpsert).mapped().with(func(c *s) { c.seen.Mapped = &Fingerprint{} }), "go"},
		"mapped rows synced":           {after(core.ModeSync).mapped().with(func(c *s) { c.seen.Mapped = &otherTen }), "go"},
		"map in another store":         {after(core.ModeSync).mapped().with(func(c *s) { c.record.Maps[0].Run, c.want.ReuseIDs = "elsewhere", true }), diag.IDMapMissing},
		"map in another store, anew":   {after(core.ModeReplace).mapped().with(func(c *s) { c.record.Maps[0].Run = "elsewhere" }), "go"},
		"map in another store, partly": {after(core.ModeReplace).mapped().with(func(c *s) { c.record.Maps[0].Run, c.want.IDs.Whole = "elsewhere", false }), diag.IDMapMissing},

		"resume":                        {during(Resume), "go"},
		"resume behind a frozen one":    {during(Resume).with(func(c *s) { c.record.Holder, c.seen.Counted = "them", false }), "fence"},
		"resume after a takeover":       {during(Resume).with(func(c *s) { c.record.Run = "third" }), diag.EndpointChanged},
		"resume with rows lost":         {during(Resume).with(func(c *s) { c.seen.Rows = 9 }), diag.EndpointChanged},
		"resume with staged rows lost":  {during(Resume).with(func(c *s) { c.want.Target.Spec.Mode = core.ModeReplace }), diag.EndpointChanged},
		"resume into another table":     {during(Resume).with(func(c *s) { c.seen.Shape.Identity = "2" }), diag.EndpointChanged},
		"resume after an undo began":    {during(Resume).with(func(c *s) { c.record.Progress = Undoing }), diag.RunUndone},
		"resume with mapped rows":       {during(Resume).mapped().with(upserting), "go"},
		"resume with a mapped row more": {during(Resume).mapped().with(upserting).with(func(c *s) { c.seen.Mapped = &Fingerprint{Rows: 11} }), diag.EndpointChanged},
		"resume among listed rows":      {during(Resume).mapped().with(guarded), "go"},
		"resume with an unlisted row":   {during(Resume).mapped().with(guarded).with(func(c *s) { c.seen.Unlisted = 1 }), diag.EndpointChanged},
		"resume over rows, unguarded":   {during(Resume).mapped().with(guarded).with(func(c *s) { c.want.IDs.Guarded = false }), diag.EndpointChanged},
		"resume after a restart":        {during(Resume).mapped().with(upserting).with(func(c *s) { c.want.IDs.Restarted = true }), diag.EndpointChanged},

		"undo":                 {during(Undo), "empty"},
		"undo a created table": {during(Undo).with(func(c *s) { c.want.Target.Exists, c.record.Creator = false, "new" }), "drop"},
		"undo one that others remade": {during(Undo).with(func(c *s) {
			c.want.Target.Exists, c.want.Force, c.record.Run, c.record.Progress = false, true, "third", Finished
		}), "empty, losing"},
		"undo behind a frozen one":      {during(Undo).with(func(c *s) { c.record.Holder = "them" }), "fence"},
		"undo changed rows":             {during(Undo).with(func(c *s) { c.seen.Contents = &Contents{Rows: 10, Change: "differs"} }), diag.UndoRefused},
		"undo changed rows by force":    {during(Undo).with(func(c *s) { c.seen.Contents, c.want.Force = &Contents{Rows: 10, Change: "differs"}, true }), "empty, losing"},
		"undo changed other columns":    {during(Undo).with(func(c *s) { c.record.Unwritten, c.seen.Unwritten = &tenRows, &otherTen }), diag.UndoRefused},
		"undo unchanged other columns":  {during(Undo).with(func(c *s) { c.record.Unwritten, c.seen.Unwritten = &tenRows, &tenRows }), "empty"},
		"undo a gained column":          {during(Undo).with(func(c *s) { c.want.Target.Exists, c.seen.Shape.Columns = false, []string{"id int", "x int"} }), diag.UndoRefused},
		"undo in a filled table":        {during(Undo).with(func(c *s) { c.want.Target.HadRows = true }), diag.UndoRefused},
		"undo in a filled one by force": {during(Undo).with(func(c *s) { c.want.Target.HadRows, c.want.Force = true, true }), "keep, leaving"},
		"undo an unpublished replace":   {during(Undo).with(func(c *s) { c.want.Target.HadRows, c.want.Target.Spec.Mode = true, core.ModeReplace }), "keep"},
		"undo after a later run":        {during(Undo).with(func(c *s) { c.record.Run, c.record.Progress = "third", Finished }), diag.UndoRefused},
		"undo after clean":              {during(Undo).with(func(c *s) { c.record = Record{} }), diag.UndoRefused},
	} {
		if decision := Decide(test.record, test.seen, test.situation.want); outcome(decision) != string(test.want) {
			t.Errorf("%s: got %s (%+v), want %s", name, outcome(decision), decision.Refusal, test.want)
		}
	}
}

func TestARefusalNamesTheRunAndTheWayOn(t *testing.T) {
	c := after(core.ModeAppend)
	c.record.Progress, c.record.Flags = Loading, " -c there"
	refusal := Decide(c.record, c.seen, c.want).Refusal
	for _, part := range []string{"`t`", "`ferry resume old -c there`", "`ferry undo old -c there`"} {
		if !strings.Contains(refusal.Message+refusal.Help, part) {
			t.Errorf("%+v lacks %s", refusal, part)
		}
	}
}

func TestOnlyVouchedRowsBecomeFerrys(t *testing.T) {
	eleven := Fingerprint{Rows: 11}
	for name, test := range map[string]struct {
		ending Ending
		want   Fingerprint
	}{
		"verified":                               {Ending{Finished: true, Verified: true, Mapped: &eleven}, eleven},
		"failed verification":                    {Ending{Finished: true, Verified: true, Mismatched: true, Mapped: &tenRows}, Fingerprint{}},
		"unverified, and adds up":                {Ending{Finished: true, Mapped: &tenRows}, tenRows},
		"failed, though it adds up":              {Ending{Mapped: &tenRows}, Fingerprint{}},
		"failed, and all listed":                 {Ending{Listed: true, Mapped: &eleven}, eleven},
		"verified, but annotated":                {Ending{Finished: true, Verified: true, HasOthersValues: true, Mapped: &tenRows}, Fingerprint{}},
		"verified, with a row of someone else's": {Ending{Finished: true, Verified: true, Listed: true, Unlisted: 11, Mapped: &eleven}, Fingerprint{}},
		"unverified, with one more":              {Ending{Finished: true, Mapped: &eleven}, Fingerprint{}},
	} {
		c := during(Resume).mapped()
		c.record.Maps[0].Left = &Fingerprint{}
		if left := *End(c.record, c.want, test.ending).Maps[0].Left; left != test.want {
			t.Errorf("%s: the record has %v, want %v", name, left, test.want)
		}
	}
}

func TestARecordSurvivesStorage(t *testing.T) {
	record := after(core.ModeUpsert).mapped().record
	read, err := Decode(record.Next())
	if err != nil || read.Turn != record.Turn+1 || !reflect.DeepEqual(read.History, record.History) {
		t.Errorf("read back %+v, %v", read, err)
	}
	if _, err := Decode(core.TargetRecord{Engine: json.RawMessage(`{"format": 99}`)}); !errors.Is(err, core.ErrNewerFormat) {
		t.Errorf("a newer record gave %v", err)
	}
}
