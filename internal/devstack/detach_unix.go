//go:build unix

package devstack

import (
	"os/exec"
	"syscall"
)

// detach keeps the terminal's Ctrl-C from cmd, so that the program can finish
// its work before its servers go. It also sets the user that cmd runs as.
func detach(cmd *exec.Cmd, as *account) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if as != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(as.uid), Gid: uint32(as.gid)}
	}
}
