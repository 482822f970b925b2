package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/auth"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/ferry-migrate/ferry/registry"
)

// The server's error codes that callers tell apart.
const (
	CodeUnauthorized      = 13
	CodeNamespaceNotFound = 26
	CodeIndexNotFound     = 27
	CodeNamespaceExists   = 48
	CodeUUIDMismatch      = 361
	CodeDuplicateKey      = 11000
	CodeUnknownField      = 40415
)

const (
	codeAuthenticationFailed = 18
	// codeAtlas is Atlas's one code for all that it refuses: a login, a command or a write over quota.
	codeAtlas = 8000
)

var transientCodes = []int{
	43, 175, 237, // a cursor that expired or was killed
	6, 7, 89, 9001, 384, // the network between servers
	91, 11600, // a shutdown
	189, 10107, 11602, 13435, 13436, 133, 134, // a change of primary
	64, 50, 262, 24, 112, 11601, // a majority, a lock or an operation that took too long or was interrupted
	63, 150, 13388, // chunks on the move
}

// CodeNotADocument means that the expression of a $replaceWith gave something else.
const CodeNotADocument = 40228

// documentCodes are the write errors that one document's contents cause.
var documentCodes = []int{
	CodeDuplicateKey, 121, // a unique index, a validator
	2, 15, 22, 52, 53, 55, 56, 57, 61, 66, // a value, a depth, a name or an _id that the server won't take
	CodeNotADocument,    // a replacement that its own condition has stopped
	10334, 17419, 17420, // too large
	171, 201, 16746, 16755, 16756, 16766, 17261, 17262, 17280, // a value that an index can't hold
}

// HasCode reports whether the server gave err one of the codes.
func HasCode(err error, codes ...int) bool {
	if cause, ok := errors.AsType[driver.Error](err); ok && slices.Contains(codes, int(cause.Code)) {
		return true
	}
	cause, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, cause.HasErrorCode)
}

// NotAllowed reports whether the server refused a command to a user who is logged in.
func NotAllowed(err error) bool {
	return HasCode(err, CodeUnauthorized, codeAtlas) && registry.KindOf(err) != registry.Denied
}

// classify gives an error of the driver its kind. Every call to the server passes through it.
func classify(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return registry.Classify(kindOf(err), err)
}

func kindOf(err error) registry.ErrorKind {
	cause, _ := errors.AsType[driver.Error](err)
	_, noServer := errors.AsType[topology.ServerSelectionError](err)
	_, login := errors.AsType[*auth.Error](err)
	_, connection := errors.AsType[topology.ConnectionError](err)
	switch {
	case noServer:
		return registry.Unreachable
	case HasCode(err, codeAuthenticationFailed), cause.Code == CodeUnauthorized && strings.Contains(cause.Message, "requires authentication"):
		return registry.Denied
	case HasCode(err, transientCodes...), cause.NetworkError(), mongo.IsTimeout(err),
		cause.HasErrorLabel(driver.RetryableWriteError), cause.HasErrorLabel("SystemOverloadedError"):
		return registry.Transient
	case login:
		return registry.Denied
	case connection, errors.As(err, new(driver.RetryablePoolError)):
		return registry.Transient
	}
	return registry.Permanent
}

// RefuseIfForbidden turns the lack of a privilege into a refusal that names the role to grant, and
// returns any other error as it is.
func (db *Database) RefuseIfForbidden(err error, subject, role string) error {
	cause, ok := errors.AsType[driver.Error](err)
	if !ok || !NotAllowed(err) {
		return err
	}
	// The server's message echoes the whole command.
	message := cause.Message
	if _, command, found := strings.Cut(message, " to execute command { "); found {
		name, _, _ := strings.Cut(command, ":")
		message = fmt.Sprintf("the user may not run `%s` in the database `%s`", name, db.Name)
	}
	help := fmt.Sprintf("grant the user the role `%s` on `%s`", role, db.Name)
	if cause.Code == codeAtlas {
		help += ", and check the limits of the Atlas tier"
	}
	return registry.Refusal{{Subject: subject, Message: message, Help: help}}
}
