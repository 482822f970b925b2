package server

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// User is who the connection is logged in as. It is the zero value on a server that trusts every client.
type User struct {
	Name, Database string
	privileges     []privilege
}

// privilege is some actions on a resource, as `connectionStatus` lists it.
type privilege struct {
	Resource struct {
		Cluster bool
		Any     bool `bson:"anyResource"`
		// An empty name stands for every database or every collection.
		DB, Collection *string
	}
	Actions []string
}

func (p privilege) includes(action string) bool {
	return slices.Contains(p.Actions, action) || slices.Contains(p.Actions, "anyAction")
}

// May reports whether the user may take an action on the cluster.
func (u User) May(action string) bool {
	return u.Name == "" || slices.ContainsFunc(u.privileges, func(p privilege) bool {
		return (p.Resource.Cluster || p.Resource.Any) && p.includes(action)
	})
}

// User asks the server who is logged in, and with what privileges.
func (db *Database) User(ctx context.Context) (user User, _ error) {
	var status struct {
		Info struct {
			Users      []struct{ User, DB string } `bson:"authenticatedUsers"`
			Privileges []privilege                 `bson:"authenticatedUserPrivileges"`
		} `bson:"authInfo"`
	}
	reply, err := db.Ask(ctx, Command("connectionStatus", 1, "showPrivileges", true))
	if err == nil {
		err = bson.Unmarshal(reply.Data, &status)
	}
	for _, each := range status.Info.Users {
		user.Name, user.Database = each.User, each.DB
	}
	user.privileges = status.Info.Privileges
	return user, err
}

// Allows reports whether the user has a privilege action, such as `collMod`, on the whole database.
func (db *Database) Allows(ctx context.Context, action string) (bool, error) {
	user, err := db.User(ctx)
	if err != nil {
		return false, err
	}
	return user.Name == "" || slices.ContainsFunc(user.privileges, func(p privilege) bool {
		on := p.Resource
		reaches := on.DB == nil || (*on.DB == "" || *on.DB == db.Name) && on.Collection != nil && *on.Collection == ""
		return reaches && p.includes(action)
	}), nil
}
