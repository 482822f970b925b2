package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// Under a [registry.RowGuard], each document is looked up and its old version shown to the guard. The replacement
// then carries that version's stamp, and the server refuses it if the document has changed in between; see checked.go.

// askGuard shows the guard the old version of each document, which must have been looked up. It refuses the records whose old
// version may not be replaced. It has the guard save the other documents, and returns those.
func (t *txn) askGuard(ctx context.Context, o *outlet, documents []*document) (allowed []*document, _ error) {
	for _, d := range documents {
		if len(d.old) > 0 && !d.isUnchanged() {
			err := o.guard.Check(ctx, d.old[0])
			if refusal, refused := errors.AsType[*registry.RowError](err); refused {
				t.refuse(o, d.record, *refusal)
				continue
			} else if err != nil {
				return nil, err
			}
		}
		o.guard.Note(d.bson)
		d.checked, allowed = true, append(allowed, d)
	}
	return allowed, o.guard.Save(ctx)
}

// guardsChildren reports whether the guard must be asked before an old child in this outlet is deleted.
func (t *txn) guardsChildren(o *outlet) bool {
	parent := slices.IndexFunc(t.outlets, func(other *outlet) bool { return other.plan.Spec.Name == o.plan.Spec.Parent })
	return o.guard != nil && t.outlets[parent].guard != nil
}

// allowPuts is askGuard for a set of changes, where one document that may not be replaced fails them all.
func (c *changedTarget) allowPuts(ctx context.Context, documents []*document) error {
	if c.guard == nil {
		return nil
	}
	for _, d := range documents {
		for i := 0; i < len(d.old) && !d.isUnchanged(); i++ {
			if err := c.guard.Check(ctx, d.old[i]); err != nil {
				return err
			}
		}
		c.guard.Note(d.bson)
		d.checked = true
	}
	return c.guard.Save(ctx)
}

// removeAllowed is removeHandled if the guard, where there is one, lets each stored document go.
func (c *changedTarget) removeAllowed(ctx context.Context, documents []*document) error {
	if c.guard != nil && !c.isSeries() {
		return c.lookUpInParts(ctx, documents, func(part []*document) error { return c.removeOld(ctx, part) })
	}
	for i := 0; i < len(documents) && c.guard != nil; i++ { // the handle of a measurement is all of it
		if err := c.guard.Check(ctx, documents[i].id().Data); err != nil {
			return err
		}
	}
	return c.removeHandled(ctx, documents)
}

// removeOld deletes the old versions of documents that were looked up. Under a guard, one that has changed since stays, and fails
// the set of changes.
func (c *changedTarget) removeOld(ctx context.Context, documents []*document) error {
	if c.guard == nil {
		return c.removeIDs(ctx, idsOf(documents), nil)
	}
	for _, d := range documents {
		for _, old := range d.old {
			if err := c.guard.Check(ctx, old); err != nil {
				return err
			}
		}
	}
	failures, err := c.removeChecked(ctx, documents)
	if err != nil || len(failures) == 0 {
		return err
	}
	cause := c.rowError(failures[0])
	cause.Target = c.plan.Spec.Name
	return &cause
}
