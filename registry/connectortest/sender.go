package connectortest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// sending is a sender in a process of its own, used as the host would.
type sending struct {
	registry.Sender
	*responder
	tr         *trial
	api        registry.API
	mapping    registry.Mapping
	credential registry.Secret
}

func (tr *trial) sender(ctx context.Context) (*sending, error) {
	connection, err := tr.build(tr.Options, registry.RoleSink)
	if err != nil {
		return nil, during("Build", err)
	}
	s := &sending{Sender: connection.Sender, responder: tr.responder, tr: tr, api: *tr.connector.Manifest().API}
	if s.mapping, err = s.Mapping(entityName); err != nil {
		return nil, during("Mapping", err)
	}
	s.credential, err = s.Credential(ctx)
	return s, during("Credential", err)
}

func (s *sending) checks() (checks []check) {
	add := func(name string, run func(context.Context, *sending) error) {
		checks = append(checks, check{name, func(ctx context.Context, tr *trial) error {
			s, err := tr.sender(ctx)
			if err != nil {
				return err
			}
			return run(ctx, s)
		}})
	}
	add("the mapping offers only what is declared", mappingIsDeclared)
	add("another credential is another account", accountsDiffer)
	add("a request is sent whole at the size limit, and a response fails past it", sizesAreLimited)
	for _, operation := range s.mapping.Operations {
		each := func(name string, run func(context.Context, *sending, registry.Operation) error) {
			add(fmt.Sprintf("%s: %s", operation, name), func(ctx context.Context, s *sending) error { return run(ctx, s, operation) })
		}
		each("building a request sends nothing, and is the same in any process", buildingIsPure)
		each("values and identities arrive exactly", valuesArrive)
		each("a send is one request, and an unclear answer is unknown", sendIsSingle)
		if s.mapping.KeyLifetime > 0 {
			each("a repeat under one key is applied once", keyIsHonoured)
		}
		if s.api.Recovery {
			each("a lookup finds the request, not an equal value", lookupHasAuthority)
		}
		if operation != registry.Create {
			each("the version follows the object", versionFollows)
		}
	}
	return checks
}

func factsOf(operation registry.Operation, object Object) registry.Facts {
	facts := registry.Facts{Operation: operation, Target: entityName}
	if operation != registry.Create {
		facts.Selector = object.ID
	}
	if operation != registry.Delete {
		facts.Values = registry.AppendJSONString(registry.JSON(`{"id":`), []byte(object.ID))
		facts.Values = append(registry.AppendJSONString(append(facts.Values, `,"text":`...), []byte(object.Text)), '}')
	}
	return facts
}

// ready gives the service what an operation needs, and returns the send and what the service should then hold.
func (s *sending) ready(ctx context.Context, operation registry.Operation, object Object) (send registry.Send, after []Object, err error) {
	if after = s.Get(); operation != registry.Delete {
		after = append(after, object)
	}
	send = registry.Send{Target: entityName, Key: rand.Text()}
	if send.Request, err = s.Request(factsOf(operation, object)); err != nil || operation == registry.Create {
		return send, after, during("Request", err)
	}
	s.Put([]Object{{ID: object.ID, Text: "before"}})
	send.Version, err = s.Sender.(registry.Observer).Observe(ctx, s.credential, send.Request)
	return send, after, during("Observe", err)
}

// deliver sends, and has another process project the response as it was stored.
func (s *sending) deliver(ctx context.Context, send registry.Send) (registry.Outcome, error) {
	response, err := s.Send(ctx, s.credential, send)
	if err != nil {
		return registry.Unknown, err
	}
	later, err := s.tr.sender(ctx)
	if err == nil {
		response, err = stored(response)
	}
	if err != nil {
		return registry.Unknown, err
	}
	result, err := later.Project(send, response)
	return result.Outcome, err
}

func (s *sending) apply(ctx context.Context, send registry.Send) error {
	if outcome, err := s.deliver(ctx, send); outcome != registry.Applied || err != nil {
		return fmt.Errorf("%s %s must be projected as applied, and gave outcome %d and %s", send.Method, send.Address, outcome, describe(err))
	}
	return nil
}

func mappingIsDeclared(_ context.Context, s *sending) error {
	_, err := s.Mapping("no_such_target")
	if len(s.mapping.Operations) == 0 {
		return errors.New("the mapping offers no operation")
	}
	if _, refused := errors.AsType[registry.Refusal](err); err != nil && !refused {
		return wantError[registry.Refusal]("Mapping of an unknown target", err)
	}
	return s.mapping.Check(s.api)
}

func accountsDiffer(ctx context.Context, s *sending) error {
	var accounts []string
	for _, credential := range []registry.Secret{s.credential, s.credential, registry.NewSecret(s.OtherCredential)} {
		account, err := s.Account(ctx, credential)
		if err != nil {
			return during("Account", err)
		}
		accounts = append(accounts, account)
	}
	switch {
	case accounts[0] != accounts[1]:
		return errors.New("one credential gave two accounts")
	case accounts[0] == accounts[2]:
		return errors.New("two accounts' credentials gave one account")
	case strings.Contains(accounts[0], Secret):
		return errors.New("the account shows the credential")
	}
	return nil
}

func buildingIsPure(ctx context.Context, s *sending, operation registry.Operation) (err error) {
	requests := s.count(nil, func() {
		for _, object := range objects(10) {
			err = errors.Join(err, s.roundTrip(ctx, factsOf(operation, object)))
		}
	})
	if requests > 0 {
		return fmt.Errorf("building made %d requests, before any was approved", requests)
	}
	return err
}

func (s *sending) roundTrip(ctx context.Context, row registry.Facts) error {
	other, err := s.tr.sender(ctx)
	if err != nil {
		return err
	}
	request, err := s.Request(row)
	again, errAgain := other.Request(row)
	address, errLocate := s.Locate(ctx, entityName)
	facts, errFacts := other.Facts(entityName, request)
	switch err := errors.Join(err, errAgain, errLocate, errFacts); {
	case err != nil:
		return err
	case !reflect.DeepEqual(request, again):
		return fmt.Errorf("one row gave two requests: %q and %q", request, again)
	case fmt.Sprintf("%q", facts) != fmt.Sprintf("%q", row):
		return fmt.Errorf("the request for %q has the facts %q", row, facts)
	case s.Footprint(request) < 1:
		return errors.New("the footprint is below the one object that the request touches")
	case strings.Contains(fmt.Sprintf("%s %s", request, address), Secret):
		return errors.New("the request or the address, which are stored, shows the credential")
	}
	return nil
}

func valuesArrive(ctx context.Context, s *sending, operation registry.Operation) error {
	s.Put([]Object{{ID: "up2", Text: "a bystander"}})
	for _, object := range objects(10) {
		send, after, err := s.ready(ctx, operation, object)
		if err == nil {
			err = errors.Join(s.apply(ctx, send), s.holds("after the send", after))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sendIsSingle(ctx context.Context, s *sending, operation registry.Operation) error {
	answers := []struct {
		name    string
		spoil   fault
		unclear bool
	}{
		{"a lost reply", dropped, true},
		{"a 500", answering(http.StatusInternalServerError, "{}"), true},
		{"a 504", answering(http.StatusGatewayTimeout, "{}"), true},
		{"a 429", answering(http.StatusTooManyRequests, "{}"), false},
		{"a redirect", redirecting(http.StatusTemporaryRedirect, "?again"), false},
	}
	all := objects(2 * len(answers))
	for i, answer := range answers {
		// Clients repeat most readily on a connection that they have used before.
		warm, _, err := s.ready(ctx, operation, all[2*i])
		if err == nil {
			err = s.apply(ctx, warm)
		}
		send, _, errReady := s.ready(ctx, operation, all[2*i+1])
		if err := errors.Join(err, errReady); err != nil {
			return err
		}
		var outcome registry.Outcome
		switch requests := s.count(answer.spoil, func() { outcome, err = s.deliver(ctx, send) }); {
		case requests != 1:
			return fmt.Errorf("after %s, one send had made %d requests", answer.name, requests)
		case errors.Is(err, registry.ErrNotSent):
			return fmt.Errorf("%s was reported as not sent", answer.name)
		case outcome == registry.Applied, outcome == registry.Rejected, answer.unclear && outcome != registry.Unknown:
			return fmt.Errorf("%s was given outcome %d, which it does not prove", answer.name, outcome)
		}
	}
	return nil
}

func keyIsHonoured(ctx context.Context, s *sending, operation registry.Operation) error {
	send, after, err := s.ready(ctx, operation, objects(1)[0])
	if err != nil {
		return err
	}
	s.count(dropped, func() { _, _ = s.deliver(ctx, send) })
	later, err := s.tr.sender(ctx)
	if err != nil {
		return err
	}
	send.Repeat = true
	return errors.Join(later.apply(ctx, send), s.holds("after a repeat", after))
}

func lookupHasAuthority(ctx context.Context, s *sending, operation registry.Operation) error {
	send, after, err := s.ready(ctx, operation, objects(1)[0])
	later, errLater := s.tr.sender(ctx)
	if err := errors.Join(err, errLater); err != nil {
		return err
	}
	s.count(dropped, func() { _, _ = s.deliver(ctx, send) })
	recoverer, never := later.Sender.(registry.Recoverer), send
	never.Key = rand.Text()
	if recoverer.Identify(send) == "" {
		return errors.New("the manifest declares recovery, so the test's options must turn it on")
	}
	found, err := recoverer.LookUp(ctx, s.credential, recoverer.Identify(send))
	equal, errEqual := recoverer.LookUp(ctx, s.credential, recoverer.Identify(never))
	switch err := errors.Join(err, errEqual); {
	case err != nil:
		return during("LookUp", err)
	case found.Outcome != registry.Applied:
		return errors.New("a request that was applied, and whose reply was lost, was not found")
	case equal.Outcome == registry.Applied:
		return errors.New("a request that was never sent was found, because another had the same values")
	}
	return s.holds("after the lookups", after)
}

func versionFollows(ctx context.Context, s *sending, operation registry.Operation) error {
	all, observer := objects(2), s.Sender.(registry.Observer)
	send, _, err := s.ready(ctx, operation, all[0])
	absent, errAbsent := s.Request(factsOf(operation, all[1]))
	if err := errors.Join(err, errAbsent); err != nil {
		return err
	}
	same, errSame := observer.Observe(ctx, s.credential, send.Request)
	changedTo := []Object{{ID: all[0].ID, Text: "changed by another"}}
	s.Put(changedTo)
	changed, errChanged := observer.Observe(ctx, s.credential, send.Request)
	none, errNone := observer.Observe(ctx, s.credential, absent)
	var errBroken error
	requests := s.count(answering(http.StatusInternalServerError, "{}"), func() { _, errBroken = observer.Observe(ctx, s.credential, send.Request) })
	switch err := errors.Join(errSame, errChanged, errNone); {
	case err != nil:
		return during("Observe", err)
	case send.Version == "" || same != send.Version:
		return errors.New("an object that did not change has no steady version")
	case changed == send.Version:
		return errors.New("an object changed, and its version did not")
	case none != "":
		return errors.New("an object that does not exist has a version")
	case errBroken == nil && requests == 1:
		return errors.New("a 500 was taken for an observation")
	}
	return s.holds("after observing", changedTo)
}

func sizesAreLimited(ctx context.Context, s *sending) error {
	operation, all := s.mapping.Operations[0], objects(3)
	if i := slices.IndexFunc(s.mapping.Operations, func(o registry.Operation) bool { return o != registry.Delete }); i >= 0 {
		operation = s.mapping.Operations[i]
		small, err := s.Request(factsOf(operation, all[0]))
		if err != nil {
			return during("Request", err)
		}
		all[0].Text += strings.Repeat("x", max(s.api.MaxRequestBytes-len(small.Body), 0))
	}
	var sends []registry.Send
	for i, object := range all {
		send, after, err := s.ready(ctx, operation, object)
		if i == 0 && err == nil {
			err = errors.Join(s.apply(ctx, send), s.holds("after a request at the size limit", after))
		}
		if sends = append(sends, send); err != nil {
			return err
		}
	}
	return s.tr.limitsResponses(func() (int, error) {
		sends = sends[1:]
		response, err := s.Send(ctx, s.credential, sends[0])
		return len(response.Body), err
	})
}
