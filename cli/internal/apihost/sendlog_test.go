package apihost

import "testing"

func TestTheStateOfAnApprovedRequest(t *testing.T) {
	request := approved{Serial: 2, Facts: "f"}
	for name, c := range map[string]struct {
		stored entry
		want   State
	}{
		"never sent":                  {entry{}, Unsent},
		"an earlier request was sent": {entry{State: Sent, Serial: 1, Facts: "old", Account: "me"}, Unsent},
		"claimed":                     {entry{State: Unknown, Serial: 2, Facts: "f", Account: "me"}, Unknown},
		"sent":                        {entry{State: Sent, Serial: 2, Facts: "f", Account: "me"}, Sent},
		"another was not applied":     {entry{State: Unsent, Serial: 2, Facts: "other", Account: "me"}, Unsent},
		"another was sent":            {entry{State: Sent, Serial: 2, Facts: "other", Account: "me"}, Superseded},
		"sent as another account":     {entry{State: Sent, Serial: 2, Facts: "f", Account: "you"}, Superseded},
		"a later request was claimed": {entry{State: Unknown, Serial: 3, Facts: "f", Account: "me"}, Superseded},
	} {
		if got := request.stateOf(&c.stored, "me"); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestARequestThatIsNotAppliedKeepsTheEarlierReceipt(t *testing.T) {
	earlier := &entry{State: Sent, Serial: 1}
	for state, want := range map[State]struct {
		serial      int
		withEarlier bool
	}{Unsent: {1, false}, Unknown: {2, true}, Sent: {2, false}} {
		if got := (entry{State: state, Serial: 2, Earlier: earlier}).toStore(); got.Serial != want.serial || (got.Earlier != nil) != want.withEarlier {
			t.Errorf("%s is stored as %+v", state, got)
		}
	}
}
