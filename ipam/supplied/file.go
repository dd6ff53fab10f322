package supplied

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-cni/berth/platform"
)

// FileName is the supply's file in the store's folder. It stands apart from the
// lease index, which the kernel can give back and which is thrown away when damaged.
const FileName = "supply.json"

const formatVersion = 1

// ErrDamaged reports a file that cannot be used. The agent writes it afresh.
var ErrDamaged = errors.New("is damaged")

type file struct {
	Version int `json:"version"`
	Supply
}

// Read returns the supply in dataDir, which is empty if the agent has given none.
func Read(dataDir string) (Supply, error) {
	path := filepath.Join(dataDir, FileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Supply{}, nil
	}
	if err != nil {
		return Supply{}, err
	}
	supply, err := decode(data)
	if err != nil {
		return Supply{}, fmt.Errorf("%s %w", path, err)
	}
	return supply, nil
}

func decode(data []byte) (Supply, error) {
	var f file
	// A newer format may give a key another type, and still has its version read.
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &f)
	switch {
	case f.Version > formatVersion:
		return Supply{}, fmt.Errorf("has format %d, and this release reads format %d: upgrade berth and berthd together", f.Version, formatVersion)
	case err == nil && f.Version != formatVersion:
		err = errors.New("it has no version")
	case err == nil:
		err = f.validate()
	}
	if err != nil {
		return Supply{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return f.Supply, nil
}

// Write stores s in dataDir and reports whether that changed anything. The
// caller holds the store's lock.
func Write(dataDir string, s Supply) (changed bool, err error) {
	if err := s.validate(); err != nil {
		return false, fmt.Errorf("refuse an unusable supply: %w", err)
	}
	data, err := json.MarshalIndent(file{formatVersion, s}, "", "  ")
	if err != nil {
		return false, err
	}
	data = append(data, '\n')
	path := filepath.Join(dataDir, FileName)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	// Synced, because the source gives a range away as soon as this returns.
	return true, platform.ReplaceFile(path, data, true)
}
