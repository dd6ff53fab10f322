package platform

import (
	"errors"
	"os"
)

// ReplaceFile writes a file whole or not at all, and with sync makes its
// contents survive a power loss. The caller holds a lock on path: the
// temporary name is fixed, so that killed writers cannot pile files up.
func ReplaceFile(path string, data []byte, sync bool) error {
	file, err := os.OpenFile(path+TempSuffix, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && sync {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return rename(file.Name(), path)
}

// TempSuffix ends the name of a file that ReplaceFile has not finished.
const TempSuffix = ".tmp"
