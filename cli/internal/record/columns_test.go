package record

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/core"
)

func TestEqualKeysHaveOneText(t *testing.T) {
	target := &core.TargetPlan{Columns: []core.Column{{Name: "n", Type: core.Type{Kind: core.KindNumeric}}, {Name: "s", Type: core.Type{Kind: core.KindText}}}}
	key, _ := KeyOf(nil, target)
	for value, want := range map[string]string{"1.50": `[1.5,"1.50"]`, "10.00": `[10,"10.00"]`, "100": `[100,"100"]`, "NaN": `["NaN","NaN"]`} {
		b := core.NewBuilder(target.Columns[0].Type)
		b.Text(value)
		column := b.Finish()
		if got := key.Text(core.Batch{Rows: 1, Columns: []arrow.Array{column, column}}, 0); got != want {
			t.Errorf("%s: got %s, want %s", value, got, want)
		}
	}
}
