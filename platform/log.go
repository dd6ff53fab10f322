package platform

import (
	"io"
	"os"
	"path/filepath"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"gopkg.in/natefinch/lumberjack.v2"
)

const logMegabytes = 10

// NewLogger returns a JSON logger that appends to a size-capped file, by
// default berth.log in LogDir. A log that cannot be written fails nothing.
func NewLogger(path string, level zapcore.Level) *zap.Logger {
	if path == "" {
		// On Windows this makes the store's folder too, which must never be open.
		if MakePrivateDir(LogDir()) != nil {
			return zap.NewNop()
		}
		path = filepath.Join(LogDir(), "berth.log")
	}
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	file := &lumberjack.Logger{Filename: path, MaxSize: logMegabytes}
	// With MaxBackups set, lumberjack lists the folder in the background, which
	// races with the plugin's exit. That is of use only before a rotation.
	if info, err := os.Stat(path); err == nil && info.Size() > (logMegabytes-1)<<20 {
		file.MaxBackups = 1
	}
	core := zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.AddSync(file), level)
	return zap.New(core, zap.ErrorOutput(zapcore.AddSync(io.Discard)))
}
