package platform

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// rename returns only once the new name is on the disk, since a folder cannot
// be synced here. Windows will not replace a file that anyone has open, so it
// waits briefly for a reader or a virus scanner to finish.
func rename(from, to string) error {
	const attempts, pause = 100, 20 * time.Millisecond
	source, sourceErr := windows.UTF16PtrFromString(from)
	target, targetErr := windows.UTF16PtrFromString(to)
	err := errors.Join(sourceErr, targetErr)
	for attempt := 1; sourceErr == nil && targetErr == nil; attempt++ {
		err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
		held := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
		if !held || attempt == attempts {
			break
		}
		time.Sleep(pause)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
