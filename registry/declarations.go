package registry

import (
	"errors"
	"fmt"
	"slices"
)

// checkDeclarations says what is wrong with a manifest's API, if it has one.
func checkDeclarations(manifest Manifest) error {
	api := manifest.API
	if api == nil {
		return nil
	}
	for _, operation := range api.Operations {
		if !slices.Contains([]Operation{Create, Update, Delete}, operation) {
			return fmt.Errorf("it declares `%s`, which is no operation", operation)
		}
	}
	switch sends := manifest.Roles.Has(RoleSink); {
	case api.Profile != Profile:
		return fmt.Errorf("it was written for driver profile %d, and this ferry hosts profile %d", api.Profile, Profile)
	case sends != (len(api.Operations) > 0):
		return errors.New("it must declare operations if it is a sink, and only then")
	case api.MaxResponseBytes <= 0, sends && api.MaxRequestBytes <= 0:
		return errors.New("it must declare its limits on the size of requests and responses")
	}
	return nil
}

// checkDrivers says how built endpoints differ from what their manifest declares.
func checkDrivers(api *API, endpoints Endpoints) error {
	switch {
	case api == nil && (endpoints.Pager != nil || endpoints.Sender != nil):
		return errors.New("it built a driver, and its manifest declares no API")
	case api != nil && (endpoints.Source != nil || endpoints.Sink != nil):
		return errors.New("its manifest declares an API, so it must build a Pager or a Sender, not a Source or a Sink")
	case endpoints.Sender == nil:
		return nil
	}
	_, observes := endpoints.Sender.(Observer)
	if !observes && (slices.Contains(api.Operations, Update) || slices.Contains(api.Operations, Delete)) {
		return errors.New("it declares update or delete, and its sender has no Observe")
	}
	if _, recovers := endpoints.Sender.(Recoverer); recovers != api.Recovery {
		return errors.New("it must declare recovery if its sender has both Identify and LookUp, and only then")
	}
	return nil
}

// Check says how a mapping goes beyond what its connector declares.
func (m Mapping) Check(api API) error {
	for _, operation := range m.Operations {
		if !slices.Contains(api.Operations, operation) {
			return fmt.Errorf("the mapping offers `%s`, which the manifest does not declare", operation)
		}
		if operation != Create && m.Identity == "" {
			return fmt.Errorf("the mapping offers `%s`, and has no identity", operation)
		}
	}
	return nil
}

// Roles returns the roles that the endpoints serve.
func (e Endpoints) Roles() Roles {
	var roles Roles
	if e.Source != nil || e.Pager != nil {
		roles |= RoleSource
	}
	if e.Sink != nil || e.Sender != nil {
		roles |= RoleSink
	}
	return roles
}
