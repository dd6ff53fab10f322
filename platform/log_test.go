package platform

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap/zapcore"
)

func TestOldLogsAreRemoved(t *testing.T) {
	dir := scratch(t)
	path, oldest := filepath.Join(dir, "berth.log"), filepath.Join(dir, "berth-2001-01-01T00-00-00.000.log")
	require(t, os.WriteFile(oldest, nil, 0o600))
	require(t, os.WriteFile(path, make([]byte, logMegabytes<<20), 0o600))
	NewLogger(path, zapcore.InfoLevel).Info("one line too many")
	if info, err := os.Stat(path); err != nil || info.Size() > 1<<10 {
		t.Fatalf("the log was not rotated: %v, %v", info, err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(oldest); err != nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal("the oldest log is still there")
		}
	}
}
