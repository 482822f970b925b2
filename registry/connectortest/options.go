package connectortest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// Secret is the value to plant in the options given to [Options]. It needs no escaping in a URL.
const Secret = "pl4nted-s3cret"

// Options checks a connector's schema, decoding, roles and secrets.
//
// The options must be valid, with [Secret] wherever a user could put a secret. They should point
// at something of the test's own that refuses to connect or to log in: building must work all
// the same, and the suite searches the errors of the first calls.
func Options(t *testing.T, connector registry.DynConnector, options map[string]any) {
	t.Helper()
	runAll(t, optionChecks(connector, options), func(*testing.T) *trial {
		return &trial{connector: connector, System: System{Options: options}}
	})
}

func optionChecks(connector registry.DynConnector, options map[string]any) []check {
	checks := []check{
		{"the schema is an object with no reserved key", schemaIsAdmitted},
		{"Build gives exactly the roles asked", rolesAreExact},
	}
	// A connector whose options are a map declares that it takes any key.
	var schema struct {
		Properties           map[string]any
		AdditionalProperties any
	}
	if _ = json.Unmarshal(connector.Schema(), &schema); schema.Properties != nil || schema.AdditionalProperties == false {
		checks = append(checks, check{"an unknown field is refused with its path", unknownFieldIsRefused})
	}
	if planted(options) || bytes.Contains(connector.Schema(), []byte(`"x-ferry-secret"`)) {
		checks = append(checks, check{"a secret shows nowhere", secretIsHidden})
	}
	return checks
}

func planted(options map[string]any) bool { return strings.Contains(fmt.Sprint(options), Secret) }

func schemaIsAdmitted(_ context.Context, tr *trial) (err error) {
	defer func() {
		if wiring := recover(); wiring != nil {
			err = fmt.Errorf("%v", wiring)
		}
	}()
	new(registry.Registry).Register(tr.connector)
	return nil
}

func rolesAreExact(_ context.Context, tr *trial) error {
	for wants := range registry.RoleBoth + 1 {
		if !tr.connector.Manifest().Roles.Has(wants) {
			continue
		}
		if _, err := tr.build(tr.Options, wants); err != nil {
			return during("building for the roles `"+wants.String()+"`", err)
		}
	}
	return nil
}

const unknownKey = "no_such_option"

func (tr *trial) buildWithUnknownKey() (registry.Connection, error) {
	options := map[string]any{unknownKey: 1}
	maps.Copy(options, tr.Options)
	return tr.build(options, tr.connector.Manifest().Roles)
}

func unknownFieldIsRefused(_ context.Context, tr *trial) error {
	_, err := tr.buildWithUnknownKey()
	problems, _ := errors.AsType[registry.OptionErrors](err)
	if !slices.ContainsFunc(problems, func(p registry.OptionError) bool { return slices.Equal(p.Path, []string{unknownKey}) }) {
		return fmt.Errorf("an unknown key must give OptionErrors with its path, but gave %s", describe(err))
	}
	return nil
}

func secretIsHidden(ctx context.Context, tr *trial) error {
	if !planted(tr.Options) {
		return errors.New("the schema has a secret field, so the test's options must hold connectortest.Secret")
	}
	connection, err := tr.build(tr.Options, tr.connector.Manifest().Roles)
	if err != nil {
		return during("Build", err)
	}
	refused, refusal := tr.buildWithUnknownKey()
	if !slices.Contains(connection.Secrets, Secret) || !slices.Contains(refused.Secrets, Secret) {
		return errors.New("the secret is not among those to redact: use a registry.Secret, or DerivedSecrets if it is inside a value")
	}

	shown := map[string]any{"the description": connection.Description, "an error about options": refusal}
	if source := connection.Source; source != nil {
		shown["the formatted source"] = source
		shown["the source's address"], shown["the error of the source's Locate"] = source.Locate(ctx, entityName)
		_, shown["the error of Discover"] = source.Discover(ctx, []registry.EntityRequest{{Name: entityName, All: true}})
	}
	if sink := connection.Sink; sink != nil {
		shown["the formatted sink"] = sink
		shown["the sink's address"], shown["the error of the sink's Locate"] = sink.Locate(ctx, entityName)
	}
	for role, driver := range map[string]registry.Driver{"pager": connection.Pager, "sender": connection.Sender} {
		if driver != nil {
			shown["the formatted "+role] = driver
			shown["the "+role+"'s address"], shown["the error of the "+role+"'s Locate"] = driver.Locate(ctx, entityName)
		}
	}
	for place, value := range shown {
		if strings.Contains(fmt.Sprintf("%v %+[1]v %#[1]v", value), Secret) {
			return fmt.Errorf("the secret shows in %s", place)
		}
	}
	return nil
}
