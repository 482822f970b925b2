package profile

import (
	"fmt"
	"strings"
	"testing"
)

func TestACopyOfTheRecordsOwnKeyIsNoReference(t *testing.T) {
	posts := repeat(100, func(i int) string {
		root, id := i, i
		if i%10 == 9 {
			root = 0
		}
		if i == 50 {
			id = 51
		}
		return fmt.Sprintf(`{"_id":%s,"id":%s,"postId":%s,"meta":{"self":%[1]s},"root":%[4]s}`, oid(1, i), hex(1, id), hex(1, i), oid(1, root))
	})
	for _, request := range []Request{{}, {Sample: 60}} {
		var found []string
		for _, r := range (&documents{collections: map[string][]string{"posts": posts}}).take(t, request).References {
			found = append(found, r.Path+" to "+r.ToField)
		}
		want(t, fmt.Sprint("with a sample of ", request.Sample), strings.Join(found, ", "), "root to _id")
	}
}

func TestDecimals(t *testing.T) {
	for number, wanted := range map[string]int{
		"1": 0, "100": 0, "0.00": 0, "-2.50": 1, "10.0": 0, "0.001": 3, "1.5e-7": 8, "1.25E+1": 1, "1.25e21": 0, "100E-3": 1, "0E-8": 0, "NaN": 0, "-Infinity": 0,
	} {
		want(t, number, decimalsOf([]byte(number)), wanted)
	}
}
