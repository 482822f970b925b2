package sink

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// What the sink keeps in the user's database, and the version of its format.
const (
	targetRecordsName = server.OwnPrefix + "_targets"
	attemptsName      = server.OwnPrefix + "_attempts"
	originalsName     = server.OwnPrefix + "_originals"
	insertedName      = server.OwnPrefix + "_inserted"
	stagingPrefix     = server.OwnPrefix + "_staging"
	keysPrefix        = server.OwnPrefix + "_keys"
	parentIndex       = server.OwnPrefix + "_parent"
	format            = 2
)

// ownName names a collection that ferry keeps for a target. With no owner, it is how all such names begin.
func ownName(prefix, target, owner string) string {
	for _, part := range []string{target, owner} {
		if hash := sha256.Sum256([]byte(part)); part != "" {
			prefix += fmt.Sprintf("_%x", hash[:8])
		}
	}
	return prefix
}

// stagingName differs for each holder, so that the server refuses the commands of an earlier one.
func stagingName(target, holder string) string { return ownName(stagingPrefix, target, holder) }

// keptFor picks a target's collections of one kind, whoever made them.
func keptFor(own server.Catalog, prefix, target string) (collections []server.Collection) {
	prefix = ownName(prefix, target, "")
	for name := range maps.Keys(own) {
		if strings.HasPrefix(name, prefix) {
			collections = append(collections, own[name])
		}
	}
	slices.SortFunc(collections, func(a, b server.Collection) int { return strings.Compare(a.Name, b.Name) })
	return collections
}
