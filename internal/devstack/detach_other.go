//go:build !unix

package devstack

import (
	"errors"
	"os/exec"
)

// detach makes cmd fail to start. It exists so that the commands that need no
// private server build everywhere.
func detach(cmd *exec.Cmd, _ *account) {
	cmd.Err = errors.New("private servers need Linux or macOS: use WSL, or set DATABASE_URL")
}
