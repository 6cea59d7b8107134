package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

func newLogger(format, levelName string) (*zap.SugaredLogger, error) {
	level, err := zapcore.ParseLevel(levelName)
	if err != nil {
		return nil, fmt.Errorf("--log-level is debug, info, warn or error, not %q", levelName)
	}
	layout := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", NameKey: "subject", MessageKey: "msg", ConsoleSeparator: " ",
		EncodeTime: zapcore.ISO8601TimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder,
	}
	switch format {
	case "json":
		return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(layout), zapcore.Lock(os.Stderr), level)).Sugar(), nil
	case "auto", "console":
		layout.EncodeLevel = func(l zapcore.Level, out zapcore.PrimitiveArrayEncoder) {
			out.AppendString(fmt.Sprintf("%-5s", l.CapitalString()))
		}
		layout.EncodeName = func(name string, out zapcore.PrimitiveArrayEncoder) { out.AppendString("[" + name + "]") }
		if format == "auto" && logsToJournal() {
			layout.TimeKey = "" // the journal has its own
		} else if format == "auto" && isTerminal(os.Stderr) {
			layout.EncodeTime = zapcore.TimeEncoderOfLayout(time.TimeOnly + ".000")
		}
		return zap.New(withoutFields{zapcore.NewCore(zapcore.NewConsoleEncoder(layout), zapcore.Lock(os.Stderr), level)}).Sugar(), nil
	}
	return nil, fmt.Errorf("--log-format is auto, console or json, not %q", format)
}

// logsToJournal compares the stream, because userdata inherits the variable but logs to a file.
func logsToJournal() bool {
	var stderr unix.Stat_t
	return unix.Fstat(unix.Stderr, &stderr) == nil && os.Getenv("JOURNAL_STREAM") == fmt.Sprintf("%d:%d", stderr.Dev, stderr.Ino)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// withoutFields leaves to JSON the fields that a line for people already shows in its own way.
type withoutFields struct{ zapcore.Core }

func (c withoutFields) With([]zapcore.Field) zapcore.Core { return c }

func (c withoutFields) Write(entry zapcore.Entry, _ []zapcore.Field) error {
	return c.Core.Write(entry, nil)
}

// tellConsole puts a failure where `aws ec2 get-console-output` finds it after the instance is gone.
// Hook output never goes there, since it may hold secrets.
func tellConsole(command string, failure error) {
	console, err := os.OpenFile("/dev/console", os.O_WRONLY|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(2 * time.Second)) // a console without deadlines is never full
	fmt.Fprintf(console, "\r\nnodeagent %s failed: %s\r\n", command, strings.ReplaceAll(failure.Error(), "\n", "\r\n"))
}
