package devstack

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
)

// account is a user to run a program as. Nil is the current user.
type account struct{ uid, gid int }

// postgresAccount returns who runs PostgreSQL, which refuses to run as root.
func postgresAccount() (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL does not run as root, so run as another user or set DATABASE_URL: %w", err)
	}
	var a account
	if a.uid, err = strconv.Atoi(nobody.Uid); err == nil {
		a.gid, err = strconv.Atoi(nobody.Gid)
	}
	if err != nil {
		return nil, fmt.Errorf("read the ids of the user nobody: %w", err)
	}
	return &a, nil
}

// own hands a file to the account.
func (a *account) own(path string) error {
	if a == nil {
		return nil
	}
	return os.Chown(path, a.uid, a.gid)
}
