package connectortest

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestASoundDriverPasses(t *testing.T) {
	Driver(t, registry.Typed(&toy{}), toyService)
}

func TestEachFlawOfADriverFailsItsCheck(t *testing.T) {
	const building, single = "building a request sends nothing, and is the same in any process", "a send is one request, and an unclear answer is unknown"
	const sizes = "a request is sent whole at the size limit, and a response fails past it"
	proved := map[string]bool{}
	for _, c := range []struct{ flaw, check, says string }{
		{"declares upsert", "the declarations register", "no operation"},
		{"is for a later profile", "the declarations register", "profile 2"},
		{"declares no size limit", "the declarations register", "limits"},
		{"has no Observe", "the drivers are those declared", "no Observe"},
		{"has half of recovery", "the drivers are those declared", "both Identify and LookUp"},
		{"closes only once", "Close needs no other call, and can be repeated", "a second Close"},
		{"follows redirects", "the credential stays in its origin", "another origin"},
		{"stops after two pages", "pages hold each record once, in any process", "by what its pages gave"},
		{"takes any JSON for a page", "a failure is no page", "with a 200"},
		{"ignores the status of a read", "a failure is no page", "0 records"},
		{"ignores a cut answer", "a failure is no page", "cut short"},
		{"reads one byte too many", "a page passes at the size limit and fails past it", "past the limit"},
		{"reads one byte too few", sizes, "which is the limit"},
		{"does not declare delete", "the mapping offers only what is declared", "`delete`"},
		{"ignores the credential that it is given", "another credential is another account", "gave one account"},
		{"names the account by its token", "another credential is another account", "shows the credential"},
		{"calls the service to build", "create: " + building, "before any was approved"},
		{"puts a nonce in the request", "create: " + building, "two requests"},
		{"puts the token in the request", "create: " + building, "shows the credential"},
		{"has no footprint", "create: " + building, "footprint"},
		{"does not escape", "delete: " + building, "has the facts"},
		{"does not escape", "delete: values and identities arrive exactly", "the service holds"},
		{"sends only ASCII", "update: values and identities arrive exactly", "the service holds"},
		{"lets its client repeat", "create: " + single, "2 requests"},
		{"follows redirects", "update: " + single, "2 requests"},
		{"retries a 429", "delete: " + single, "2 requests"},
		{"calls every error not sent", "create: " + single, "as not sent"},
		{"takes a 500 for not applied", "create: " + single, "does not prove"},
		{"rejects a row for a rate limit", "create: " + single, "does not prove"},
		{"forgets the key", "create: a repeat under one key is applied once", "after a repeat"},
		{"forgets the key", "create: a lookup finds the request, not an equal value", "was not found"},
		{"finds every request", "create: a lookup finds the request, not an equal value", "never sent"},
		{"has one version for all", "update: the version follows the object", "its version did not"},
		{"ignores the status of a read", "update: the version follows the object", "a 500"},
	} {
		proved[ruleOf(c.check)] = true
		t.Run(c.flaw, func(t *testing.T) {
			checks := checksOfToy(t, c.flaw)
			i := slices.IndexFunc(checks, func(one check) bool { return one.name == c.check })
			if i < 0 {
				t.Fatalf("there is no check %q", c.check)
			}
			err := checks[i].judge(t.Context(), driverTrial(t, registry.Typed(&toy{flaw: c.flaw}), toyService(t)), patience)
			if err == nil || !strings.Contains(err.Error(), c.says) {
				t.Errorf("%q must fail with %q, and gave %s", c.check, c.says, describe(err))
			}
		})
	}
	for _, c := range checksOfToy(t, "") {
		if !proved[ruleOf(c.name)] {
			t.Errorf("no broken driver shows that %q can fail", c.name)
		}
	}
}

// ruleOf is a check's name without its operation.
func ruleOf(name string) string { return strings.TrimSpace(name[strings.Index(name, ":")+1:]) }

func checksOfToy(t *testing.T, flaw string) []check {
	checks, err := driverTrial(t, registry.Typed(&toy{flaw: flaw}), toyService(t)).driverChecks()
	if err != nil {
		t.Fatal(err)
	}
	return checks
}
