package tool

import (
	"context"
	"errors"
	"os"
)

// Lock is not available on Windows.
func Lock(context.Context, string) (*os.File, error) {
	return nil, errors.New("ferry's development tools need Linux or macOS; on Windows, use WSL")
}
