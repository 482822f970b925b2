package gates

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// guaranteeTests has, for each statement in docs/guarantees.md, the tests that fail without it, as directory.Name.
// Before you list a test, switch the protection off and see it fail.
var guaranteeTests = map[int][]string{
	1: {"dev/e2e.TestEachRecordIsWrittenFilteredOrRejectedAndTheVerdictSaysSo"},
	2: {"dev/e2e.TestLongTextIsNeverCut", "dev/e2e.TestDecimalsAreExactOrRejected"},
	3: {
		"dev/e2e.TestShapeBadValueRejectsItsRecordInEveryTarget",
		"dev/e2e.TestRunsRejectARecordWholeAndTheChildrenOfADuplicate",
		"connector-mongo.TestARefusedRecordLandsNowhere",
	},
	4: {"dev/e2e.TestRunsNeverMergeTwoRecordsWithOneKey", "dev/e2e.TestAMongoUpsertRejectsTheSecondRecordWithAKey"},
	5: {
		"dev/chaos.TestCommitThatFerryNeverHeardOfIsNotRepeated",
		"connector-mongo.TestARepeatTakesBackOnlyItsOwnDocuments",
		"connector-mongo.TestAnUpsertThatWasKilledHalfWayIsTakenBack",
	},
	6: {"dev/e2e.TestRunsRefuseASecondProcess"},
	7: {"dev/chaos.TestSupersededLeaseCommitsNothing", "dev/chaos.TestAMongoRunThatWasTakenOverChangesNothing"},
	8: {"dev/e2e.TestRunsAcceptChanges", "dev/e2e.TestRunsResumeRefusesAChangedDatabase"},
	9: {"dev/e2e.TestCommandsThatOnlyLookChangeNeitherDatabase"},
	10: {
		"dev/e2e.TestIDsNeverTakeOverRowsThatFerryDidNotWrite",
		"dev/e2e.TestTheRepairOfAnUpsertByIDKeepsToFerrysRows",
		"dev/e2e.TestARepairKeepsWhatAnApplicationWrites",
	},
	11: {"dev/e2e.TestOldRowsStayIfTheSourceChangesWhileItIsRead"},
	12: {"dev/e2e.TestAReaderSeesOnlyOldRowsOrNewDuringAReplace"},
	13: {"dev/e2e.TestUndoTakesBackOnlyWhatIsUnchanged", "dev/e2e.TestUndoLeavesATableThatHadRows", "dev/e2e.TestGivingUpALiveMoveNeedsNoForce"},
	14: {"dev/e2e.TestRunsFailWhenTheWorldChangesUnderThem", "dev/e2e.TestRunsVerifyNamesTheKeys"},
	15: {"dev/e2e.TestMoneyMovedDuringARunFailsVerification"},
	16: {"dev/e2e.TestACheckThatCannotRunFailsTheVerification"},
	17: {
		"dev/e2e.TestDataThatOnlyTheTargetHasIsCounted",
		"dev/e2e.TestEachRecordIsWrittenFilteredOrRejectedAndTheVerdictSaysSo",
		"dev/e2e.TestTheVerdictIsTheLastLineAndCountsRowsThatTheSourceHasLost",
		"dev/e2e.TestACopyWarnsOfWhatItLeavesBehind",
	},
	18: {"dev/e2e.TestRunsVerifyNamesTheKeys", "dev/e2e.TestAPINothingIsSentWithoutApproval"},
	19: {
		"dev/e2e.TestAWriteWhileTheCutoverFinishesFailsTheVerdict", "dev/e2e.TestCutoverIsNotVerifiedWhileAWriteIsUnderWay",
		"dev/e2e.TestCutoverKeepsEveryAcknowledgedWrite",
		"dev/e2e.TestWithNoFenceAWriteFailsTheCutover",
		"dev/e2e.TestAWriteThatNoFenceStopsGivesTheCutoverUp",
		"connector-postgres/internal/changelog.TestClosingWaitsForOpenAndPreparedWriters",
	},
	20: {"dev/e2e.TestCutoverKeepsEveryAcknowledgedWrite", "dev/e2e.TestTheWriteBlockFencesAMongoSource"},
	21: {"dev/e2e.TestFollowingGoesOnAfterAStepOfTheCutoverFails", "dev/e2e.TestCutoverGivesUpAtItsTimeout"},
	22: {"dev/e2e.TestAPasswordShowsNowhere"},
	23: {"dev/e2e.TestAMaskedValueIsNowhereInTheTargetsDatabase"},
	24: {"dev/e2e.TestRowSecurityIsNeverLeftOff"},
	25: {"dev/e2e.TestAPINothingIsSentWithoutApproval", "dev/e2e.TestAPIARowThatChangedAfterThePreviewIsNotSent"},
	26: {"dev/e2e.TestAPIKillsAndLostRepliesApplyNoRowTwice", "dev/e2e.TestAPIIdempotencyKeysLeaveNoRowUnknown"},
}

func TestEachGuaranteeHasItsTests(t *testing.T) {
	root, err := workspace.Root()
	check(t, err)
	stated := map[int]bool{}
	for _, digits := range captures(t, filepath.Join(root, "docs", "guarantees.md"), `(?m)^(\d+)\. `) {
		number, err := strconv.Atoi(digits)
		check(t, err)
		if stated[number] {
			t.Errorf("two guarantees have the number %d", number)
		}
		if stated[number] = true; len(guaranteeTests[number]) == 0 {
			t.Errorf("guarantee %d has no test", number)
		}
	}
	declared := map[string][]string{} // by directory
	for number, tests := range guaranteeTests {
		if !stated[number] {
			t.Errorf("there is no guarantee %d", number)
		}
		for _, test := range tests {
			dir, name, _ := strings.Cut(test, ".")
			if declared[dir] == nil {
				declared[dir] = captures(t, filepath.Join(root, dir, "*_test.go"), `(?m)^func (Test\w+)\(`)
			}
			if !slices.Contains(declared[dir], name) {
				t.Errorf("guarantee %d names %s, which does not exist", number, test)
			}
		}
	}
}

// captures returns the first group of each match of a pattern, in the files that match a glob.
func captures(t *testing.T, glob, pattern string) (found []string) {
	t.Helper()
	files, err := filepath.Glob(glob)
	check(t, err)
	expression := regexp.MustCompile(pattern)
	for _, file := range files {
		text, err := os.ReadFile(file)
		check(t, err)
		for _, match := range expression.FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
	}
	return found
}
