package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"nodeagent/volumes"
)

var exportedOnly = cmpopts.IgnoreUnexported(Config{}, File{})

func parsed(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("test", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryKey(t *testing.T) {
	got := parsed(t, `
version: 1
node_id_tag: member
node_id: 08
timeout: 1m
imds: {max_hop_limit: 2, enforce: yes}
volumes:
  - &first {name: données, device: /dev/sdf, tags: {Team: Zoë, Shard: 1e3, Live: no}, mount: /srv/données/, filesystem: ext4,
     format: never, mkfs_options: [-m, 0], options: [noatime], owner: 0:kafka, mode: 0750, fstab: false, adopt: true}
  - {device: /dev/xvdba, id: vol-0123456789abcdef0}
  - {<<: *first, name: log, device: /dev/sdg, tags: {Shard: 010}, mount: /srv/log}
files:
  - {path: /a, content: 1.10, owner: kafka, mode: 600}
  - {path: /b, content_base64: aGk=}
  - {path: /c, source: s3://bucket/key}
  - {path: /d, content: ""}
  - {path: /e, source: "ssm:///a/b", json_key: 010, refresh: 5m, on_change: reload}
  - {mode: 0640, path: /f, source: "secretsmanager://a/b"}
hooks: {script: /h.sh, sha256: "", env: {A: 0x10}, configure_timeout: 2m, health_timeout: 3m, drain_timeout: 4m,
  prepare: "a {node_id}\r\nb", prepare_timeout: 5m}
health: {check: true, leader: leads, every: 1s, timeout: 2s, failures: 4, publish: true, metrics_file: /m/n.prom}
backup: {every: 6h, keep: 28, before: b, after: a, timeout: 7s, at: 13:05, keep_daily: 14, keep_weekly: 8, keep_monthly: 6,
  copy: {region: us-gov-west-1, kms_key: alias/a, keep: 7}}
instance_store: {mount: /scratch, filesystem: ext4, options: [noatime], required: false}
dns: {zone_id: /hostedzone/Z1, name: "pg-{node_id}.example.internal", ttl: 1m}
lifecycle: {launch_hook: l, terminate_hook: t, group: g, heartbeat: 5s, on_failure: abandon}
`)
	first := volumes.Spec{
		Name: "données", Device: "/dev/sdf", Tags: map[string]string{"Team": "Zoë", "Shard": "1e3", "Live": "no"}, Mount: "/srv/données",
		Filesystem: "ext4", NeverFormat: true, MkfsOptions: []string{"-m", "0"}, Options: []string{"noatime"},
		Owner: volumes.Owner{User: "0", Group: "kafka"}, Mode: new(uint32(0o750)), Adopt: true,
	}
	merged := first
	merged.Name, merged.Device, merged.Tags, merged.Mount = "log", "/dev/sdg", map[string]string{"Shard": "010"}, "/srv/log"
	want := &Config{
		NodeIDTag: "member", NodeID: "08", Timeout: time.Minute, MaxHopLimit: 2, EnforceIMDS: true,
		Volumes: []volumes.Spec{first, {Name: "xvdba", Device: "/dev/xvdba", ID: "vol-0123456789abcdef0", Filesystem: "xfs", Fstab: true}, merged},
		Files: []File{
			{Path: "/a", Content: "1.10", Owner: volumes.Owner{User: "kafka"}, Mode: 0o600}, {Path: "/b", Content: "hi", Mode: 0o644},
			{Path: "/c", Source: "s3://bucket/key", Mode: 0o644}, {Path: "/d", Mode: 0o644},
			{Path: "/e", Source: "ssm:///a/b", Mode: 0o600, JSONKey: "010", Refresh: 5 * time.Minute, OnChange: "reload"}, {Path: "/f", Source: "secretsmanager://a/b", Mode: 0o640},
		},
		Hooks:  Hooks{Script: "/h.sh", Env: map[string]string{"A": "0x10"}, ConfigureTimeout: 2 * time.Minute, HealthTimeout: 3 * time.Minute, DrainTimeout: 4 * time.Minute, Prepare: "a {node_id}\nb", PrepareTimeout: 5 * time.Minute},
		Health: Health{Check: "true", Leader: "leads", Every: time.Second, Timeout: 2 * time.Second, Failures: 4, Publish: true, MetricsFile: "/m/n.prom"},
		Backup: Backup{
			Enabled: true, Every: 6 * time.Hour, Keep: 28, Before: "b", After: "a", Timeout: 7 * time.Second, At: 13*time.Hour + 5*time.Minute, HasAt: true,
			KeepDaily: 14, KeepWeekly: 8, KeepMonthly: 6, Copy: BackupCopy{Region: "us-gov-west-1", KMSKey: "alias/a", Keep: 7},
		},
		InstanceStore: &InstanceStore{Spec: volumes.Spec{Name: "instance_store", Mount: "/scratch", Filesystem: "ext4", Options: []string{"noatime"}}},
		DNS:           DNS{ZoneID: "Z1", Name: "pg-{node_id}.example.internal", TTL: time.Minute},
		Lifecycle:     Lifecycle{LaunchHook: "l", TerminateHook: "t", Group: "g", Heartbeat: 5 * time.Second, Abandon: true},
	}
	if diff := cmp.Diff(want, got, exportedOnly); diff != "" {
		t.Error(diff)
	}
}

func TestTheExampleAsPeopleSaveIt(t *testing.T) {
	file, err := os.ReadFile("../../packaging/config.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	example := string(file) + "node_id: \"00\"\n"
	utf16LE := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(example)) {
		utf16LE = append(utf16LE, byte(unit), byte(unit>>8))
	}
	keyLine := regexp.MustCompile(`(?m)^([ -]*\w+: [^|>\n].*)$`)
	want := parsed(t, example)
	for name, variant := range map[string]string{
		"CRLF":             strings.ReplaceAll(example, "\n", "\r\n"),
		"BOM":              "\uFEFF" + example,
		"UTF-16":           string(utf16LE),
		"no final newline": strings.TrimSpace(example),
		"document markers": "---\n" + example + "...\n",
		"trailing spaces":  keyLine.ReplaceAllString(example, "$1 \t"),
		"comments":         keyLine.ReplaceAllString(example, "$1 # à vérifier: {node_id}"),
		"unquoted numbers": regexp.MustCompile(`"([\d:]+)"`).ReplaceAllString(example, "$1"),
		"indented":         "  " + strings.ReplaceAll(example, "\n", "\n  "),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, parsed(t, variant), exportedOnly); diff != "" || variant == example {
				t.Errorf("it is no variant, or reads differently:\n%s", diff)
			}
		})
	}
}

func TestNoneHasManySpellings(t *testing.T) {
	want := parsed(t, "")
	for _, text := range []string{"# nothing\n", "{}", "---\n", "volumes:\nfiles: ~\nhooks:\n", "volumes: []\nlifecycle: {}\ntimeout: ''"} {
		if diff := cmp.Diff(want, parsed(t, text), exportedOnly); diff != "" {
			t.Errorf("%q:\n%s", text, diff)
		}
	}
}

func TestTimesOfDay(t *testing.T) {
	for text, want := range map[string]time.Duration{"00:00": 0, "3:00": 3 * time.Hour, "'03:00'": 3 * time.Hour, "23:59:59": 24*time.Hour - time.Second} {
		if got := parsed(t, "backup:\n  at: "+text).Backup; got.At != want || !got.HasAt {
			t.Errorf("%s is read as %s (given: %t)", text, got.At, got.HasAt)
		}
	}
}

func TestErrorsGiveTheLineAndTheKey(t *testing.T) {
	var tooMany strings.Builder
	for i := range maxVolumes + 1 {
		fmt.Fprintf(&tooMany, "- device: /dev/xvd%c%c\n", 'a'+i/26, 'a'+i%26)
	}
	for text, want := range map[string]string{
		"\nvolume: []":                                                              "line 2: volume: unknown key",
		"volumes: [{device: /dev/xvddy}]":                                           "up to /dev/xvddx",
		aVolume + "mode: 493":                                                       `line 3: .*write "0755"`,
		"health:\n  check: ! pgrep hunter2":                                         "line 2: health.check: .*quote",
		"health:\n  check: [ -e /hunter2 ]":                                         "line 2: health.check: .*quote",
		"health: {failures: 0}":                                                     "line 1: health.failures",
		"health: {metrics_file: a.prom}":                                            "line 1: health.metrics_file",
		"backup: {keep: -1}":                                                        "line 1: backup.keep",
		"backup:\n  at: 24:00":                                                      "line 2: backup.at: .*23:59",
		"backup:\n  at: 810":                                                        "line 2: backup.at: .*in quotes",
		"backup:\n  at: 03:00+02:00":                                                "line 2: backup.at: .*UTC",
		"backup:\n  keep_weekly: 1.5":                                               "line 2: backup.keep_weekly: .*leave the key out",
		"backup:\n  copy: {keep: 2}":                                                "line 2: backup.copy.region: .*us-west-2",
		"backup:\n  copy: {region: ''}":                                             "line 2: backup.copy.region: .*us-west-2",
		"backup:\n  copy: {region: us-west-2a}":                                     "line 2: backup.copy.region: .*us-west-2",
		aCopy + "keep: 0":                                                           "line 4: backup.copy.keep",
		aCopy + "kms_key: backups":                                                  "line 4: backup.copy.kms_key: .*alias/",
		aCopy + "kms_key: arn:aws:kms:us-east-1:123456789012:key/a":                 "line 4: backup.copy.kms_key: .*is in us-east-1",
		"files: [{path: /a, content: b, refresh: 1m}]":                              "refresh: .*has a source",
		"files: [{path: /a, content: b, json_key: c}]":                              "json_key: .*has a source",
		"files: [{path: /a, source: 'ssm://b', refresh: 0s}]":                       "refresh: .*positive",
		"health:\n  leader: ! hunter2":                                              "line 2: health.leader: .*quote",
		"instance_store: {}":                                                        "line 1: instance_store.mount: is required",
		"instance_store: {mount: /etc}":                                             "line 1: instance_store.mount",
		aVolume + "mount: /a/\ninstance_store: {mount: /a}":                         "line 3: .*clashes with instance_store.mount",
		aVolume + "mount: /a/b\ninstance_store: {mount: /a}":                        "line 3: .*below instance_store.mount",
		"node_id: a.b\ndns: {zone_id: Z1, name: 'a-{node_id}.b'}":                   "line 2: dns.name: .*one DNS label",
		"dns: {name: a.b}":                                                          "line 1: dns.zone_id",
		"dns: {zone_id: Z1}":                                                        "line 1: dns.name",
		"dns: {zone_id: Z1, name: '{nodeid}.b'}":                                    "(?s)dns.name.*write {node_id}",
		"dns: {zone_id: Z1, name: a.b, ttl: 1500ms}":                                "line 1: dns.ttl",
		"files: [{path: /a, source: 'ssm://'}]":                                     "source",
		"files: [{path: /a, source: 'ssm:///a/*'}]":                                 "source",
		"files: [{path: /a, source: 'https://me:hunter2@a/b'}]":                     "source",
		"files: [{path: /a, content: a,hunter2}]":                                   "line 1: .*unknown key",
		"hooks: {script: 'https://a/b?signature=hunter2'}":                          "hooks.script",
		"hooks:\n  env:\n    A: *hunter2":                                           "line 3: .*quote",
		"hooks: {env: {A=hunter2}}":                                                 "line 1: hooks.env.*NAME: value",
		"hooks: {env: {A: a,hunter2-b}}":                                            "line 1: hooks.env.*comma",
		"hooks:\n  env: [A=hunter2]":                                                "line 2: hooks.env: expected a map",
		"hooks: {prepare: a, env: {A: " + strings.Repeat("x", maxVariable-1) + "}}": "hooks.env.A: .*too long",
		"hooks:\n  env: &a\n    ? " + strings.Repeat("k", 400_000) + "\n    : b\n    <<: *a": "line 2: hooks.env: .*merges itself",
		"version: 2":                              "line 1: version",
		"timeout: 30":                             "line 1: timeout: .*unit",
		"timeout: 1m\ntimeout: 2m":                "line 2: timeout: .*twice",
		"node_id: [a]":                            "line 1: node_id: expected a single value",
		"node_id: a\n---\nnode_id: b":             "line 2: a second YAML document",
		"imds:\n\tenforce: true":                  "line 2.*tabs",
		"imds: {enforce: maybe}":                  "line 1: imds.enforce",
		"volumes:\n- mount: /srv/a":               `line 2: volumes\[0\].device: is required`,
		"volumes:\n- device: /dev/nvme1n1":        "line 2: .*attachment name",
		aVolume + "id: data":                      `line 3: volumes\[0\].id`,
		aVolume + "mode: 0758":                    `line 3: volumes\[0\].mode`,
		aVolume + "mount: srv":                    `line 3: volumes\[0\].mount`,
		aVolume + "mount: /srv/../etc":            `line 3: volumes\[0\].mount`,
		aVolume + "mount: /var/lib":               "line 3: .*would hide /var/lib/nodeagent",
		aVolume + "options: noatime":              "line 3: .*expected a list",
		aVolume + "filesystem: zfs":               "line 3: .*xfs or ext4",
		aVolume + "mkfs_options: [-U, random]":    "line 3: .*UUID",
		aVolume + "tags:\n    Name: {node_id}":    `line 4: volumes\[0\].tags.Name: .*quote`,
		aVolume + "tags:\n    Name: {node_id}-a":  "line .*quote",
		aVolume + "\n- device: /dev/xvdf":         `line 4: volumes\[1\].device: .*same slot`,
		"files:\n- path: /a":                      `line 2: files\[0\].content: .*exactly one`,
		"files:\n- {path: /a, source: /b}":        `line 2: files\[0\].source`,
		"hooks:\n  env: {A-B: hunter2}":           "line 2: hooks.env.A-B",
		"hooks:\n  script: https://example/h.sh":  "line 2: hooks.script",
		"volumes:\n" + tooMany.String():           "line 1: volumes: .*more than 128",
		"# " + strings.Repeat("padding ", 1<<17):  "over 1 MiB",
		"files: [{path: /a, content: [hunter2]}]": `line 1: files\[0\].content`,
		"files: [{path: /a, content_base64: s!}]": `line 1: files\[0\].content_base64`,
	} {
		_, err := Parse("test", strings.NewReader(text))
		if !errors.Is(err, ErrInvalid) || !regexp.MustCompile(want).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: the error is %v, want one like %q", text, err, want)
		}
	}
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range [][2]string{{"a", "00"}, {"${node_id} {x} {", "{node_ip}"}, {"{tag:", ".."}, {"$", "a/b"}, {"", "."}, {"é", "$1"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, text, nodeID string) {
		values := Values{NodeID: nodeID, NodeIP: "10.0.0.1"}
		if len(Placeholders(text)) == 0 {
			// Text with no placeholder stays as typed, and a value is never expanded in its turn.
			if got, want := Substitute("{node_id}"+text, values.Lookup), nodeID+text; got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		expanded, err := parsed(t, `files: [{path: "/srv/{node_id}/file", content: x}]`).Expand(values)
		if err == nil && (expanded.Files[0].Path != "/srv/"+nodeID+"/file" || strings.Count(expanded.Files[0].Path, "/") != 3) {
			t.Fatalf("the node_id %q moved the path to %q", nodeID, expanded.Files[0].Path)
		}
	})
}
