// Package config reads and checks nodeagent's config file.
package config

import (
	"io"
	"os"
	"strings"
	"time"

	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// DefaultPath is where the units look for the config.
const DefaultPath = "/etc/nodeagent/config.yaml"

const (
	maxSize    = 1 << 20
	maxVolumes = 128
	maxCount   = 1_000_000
)

// ErrInvalid marks a config, or a flag that stands in for one of its keys, that cannot be used.
var ErrInvalid = problem.ErrInvalid

// Config is the config file, with defaults filled in. docs/config.md describes each key.
type Config struct {
	NodeIDTag   string
	NodeID      string
	Timeout     time.Duration
	MaxHopLimit int
	EnforceIMDS bool
	Volumes     []volumes.Spec
	Files       []File
	Hooks       Hooks
	Lifecycle   Lifecycle
	Health      Health
	Backup      Backup
	// InstanceStore is nil without its section.
	InstanceStore *InstanceStore
	DNS           DNS

	path string
	// lines gives the line of each key, by a path such as volumes[0].device.
	lines    map[string]int
	warnings []string
}

// File is one entry of files. Its bytes come from Source if that is set, else from Content.
type File struct {
	Path, Content, Source string
	Owner                 volumes.Owner
	Mode                  uint32
	// JSONKey picks one top-level value of the source, or is "".
	JSONKey string
	// Refresh is zero for a file that only `run` writes.
	Refresh time.Duration
	// OnChange is a command, or "".
	OnChange string

	// literal content came as base64, and holds no placeholders.
	literal bool
}

// Secret reports whether the file's bytes come from Parameter Store or Secrets Manager.
func (f File) Secret() bool {
	return strings.HasPrefix(f.Source, parameterScheme) || strings.HasPrefix(f.Source, secretScheme)
}

// Hooks is the hooks section.
type Hooks struct {
	Script, SHA256                                string
	Env                                           map[string]string
	ConfigureTimeout, HealthTimeout, DrainTimeout time.Duration
	// Prepare is a command, or "".
	Prepare        string
	PrepareTimeout time.Duration
}

// Health is the health section. Check and Leader are commands, or "".
type Health struct {
	Check, Leader  string
	Every, Timeout time.Duration
	Failures       int
	Publish        bool
	MetricsFile    string
}

// Backup is the backup section. Every and the counts are zero unless given.
type Backup struct {
	// Enabled means that the section is present, even if it is empty.
	Enabled       bool
	Every         time.Duration
	Keep          int
	Before, After string
	Timeout       time.Duration
	// At is a time of the schedule, from midnight UTC. It counts only with HasAt.
	At    time.Duration
	HasAt bool

	KeepDaily, KeepWeekly, KeepMonthly int
	Copy                               BackupCopy
}

// BackupCopy is backup.copy. Region is "" without one, and Keep is zero unless given.
type BackupCopy struct {
	Region, KMSKey string
	Keep           int
}

// InstanceStore is the instance_store section.
type InstanceStore struct {
	volumes.Spec
	Required bool
}

// DNS is the dns section. Name is "" without one. Once expanded it is in lower case, with no final dot.
type DNS struct {
	ZoneID, Name string
	TTL          time.Duration
}

// Lifecycle is the lifecycle section.
type Lifecycle struct {
	LaunchHook, TerminateHook, Group string
	Heartbeat                        time.Duration
	Abandon                          bool
}

// Load reads a config from a path, or from standard input for "-".
func Load(path string) (*Config, error) {
	if path == "-" {
		return Parse("standard input", os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, problem.Invalid("%w", err).WithRemedy("create it, or name another with --config")
	}
	defer file.Close()
	return Parse(path, file)
}

// Parse reads a config. Its error has a line for each fault, with name, the line and the key.
func Parse(name string, source io.Reader) (*Config, error) {
	text, err := io.ReadAll(io.LimitReader(source, maxSize+1))
	if err != nil {
		return nil, problem.Invalid("%w", err)
	}
	if len(text) > maxSize {
		return nil, problem.Invalid("%s is over 1 MiB", name).WithRemedy("give large files a `source` in S3")
	}
	c := &Config{
		NodeIDTag: "node_id", Timeout: 30 * time.Minute, MaxHopLimit: 1,
		Hooks:     Hooks{ConfigureTimeout: 30 * time.Minute, HealthTimeout: 30 * time.Minute, DrainTimeout: 90 * time.Second, PrepareTimeout: 30 * time.Minute},
		Health:    Health{Every: 10 * time.Second, Timeout: 10 * time.Second, Failures: 3},
		Backup:    Backup{Timeout: 2 * time.Minute},
		DNS:       DNS{TTL: 10 * time.Second},
		Lifecycle: Lifecycle{Heartbeat: 20 * time.Second},
		path:      name, lines: map[string]int{},
	}
	r := &report{config: c}
	if err := decode(text, r); err != nil {
		return nil, err
	}
	r.findMistakes()
	r.check()
	if err := r.err(); err != nil {
		return nil, err
	}
	for _, warning := range r.located(r.warnings) {
		c.warnings = append(c.warnings, warning.Error())
	}
	return c, nil
}
