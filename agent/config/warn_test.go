package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	aVolume = "volumes:\n- device: /dev/sdf\n  "
	aCopy   = "backup:\n  copy:\n    region: us-west-2\n    "
)

func TestLikelyMistakesGetOneWarning(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                                "empty",
		"# a\n---\nnull\n":                                                "empty",
		aVolume + "mode: 256":                                             `line 3: volumes\[0\].mode: .*"0400"`,
		aVolume + "mode: '420'":                                           `"0644"`,
		aVolume + "mode: 416":                                             `"0640"`,
		aVolume + "mode: 511":                                             `"0777"`,
		aVolume + "mode: 1533":                                            `"2775"`,
		aVolume + "owner: kafka.kafka":                                    "write kafka:kafka",
		aVolume + "owner: 1000.1000":                                      "write 1000:1000",
		aVolume + "tags: {Name: 'a-{nodeid}'}":                            "{nodeid} .*write {node_id}",
		aVolume + "tags: {Name: 'a-${node_id}'}":                          "write {node_id}",
		aVolume + "tags: {Name: '{{ node_id }}'}":                         "write {node_id}",
		aVolume + "tags: {Name: '{Tags.team}'}":                           "write {tag:team}",
		aVolume + "tags: {Name: '{tag: team}'}":                           "write {tag:team}",
		aVolume + "tags: {Name: '{instance_id}'}":                         "not a placeholder",
		aVolume + "tags: {Name: ''}":                                      "empty",
		aVolume + "tags: {'{node_id}': a}":                                "no placeholder expands",
		aVolume + "mount: /srv/{node_di}":                                 "write {node_id}",
		aVolume + "mkfs_options: [-L, '{node_id}']":                       "no placeholder expands",
		aVolume + "mkfs_options: [-d, su=64k,sw=4]":                       `mkfs_options\[2\]: .*comma`,
		aVolume + "mkfs_options: [i size=512]":                            "follows no flag",
		aVolume + "mkfs_options: [-m uuid=1]":                             "UUID",
		aVolume + `mkfs_options: [-L "a b"]`:                              "quotes",
		aVolume + "mkfs_options: [-isize=512 -K]":                         "one argument",
		aVolume + "options: [noatime nodev]":                              "not one mount option",
		"files: [{path: /a, content: 'hunter2 {NODE-IP} {NODE-IP}'}]":     "write {node_ip}",
		"files: [{path: /a, source: 'ssm://a/b'}]":                        "three slashes",
		"hooks:\n  env:\n    A: !hunter2":                                 "line 3: hooks.env.A: .*quote",
		"hooks:\n  env:\n    A: &hunter2":                                 "line 3: hooks.env.A: .*quote",
		"hooks: {env: {A: a,hunter2}}":                                    "comma",
		"hooks: {env: {A: " + strings.Repeat("x", maxVariable) + "}}":     "too long",
		"health: {check: 'ping {node_ip} hunter2'}":                       `health.check: .*\$NODE_ID`,
		"health: {metrics_file: /a.txt}":                                  "prom",
		"backup: {keep_monthly: 2}":                                       "backup.keep_monthly: .*backup.every",
		aCopy + "kms_key: arn:aws:kms:us-west-2:123456789012:alias/a":     "backup.copy: .*backup.every",
		"backup: {every: 1h, at: 00:00, before: hunter2}":                 "backup.at: backup.before .*same time",
		"files: [{path: /a, content: b, on_change: 'hunter2 {node_id}'}]": `on_change: .*\$NODE_ID`,
		"backup: {keep: 2}":                                               "backup.every",
	} {
		got := parsed(t, text).Warnings()
		if len(got) != 1 || !regexp.MustCompile(want).MatchString(got[0]) || strings.Contains(got[0], "hunter2") {
			t.Errorf("%.70q: the warnings are %q, want one like %q", text, got, want)
		}
	}
}

func TestSoundConfigsGetNoWarning(t *testing.T) {
	example, err := os.ReadFile("../../packaging/config.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	texts := []string{
		string(example), "{}", "backup: {}", "volumes: [{device: /dev/xvddx}, {device: /dev/xvdz}]",
		aVolume + "mkfs_options: [-K, -i size=512, -L, my data, '-d su=64k,sw=4 -m', crc=1, -E lazy_itable_init=0]",
		aVolume + "mount: /srv/{node_id}\n  tags: {Name: '{tag:aws:autoscaling:groupName}-{node_ip}'}",
		`files: [{path: /a, content: '${NODE_ID} ${node_id} {node} {x} {"a": {"b": {node_id}}}'}]`,
		`files: [{path: /a, source: "secretsmanager://arn:aws:secretsmanager:us-east-1:1:secret:rds!a/{node_id}-AbCdEf"}]`,
		"health:\n  check: |\n    ! pgrep a\nhooks: {prepare: '! a', env: {A: '', B: " + strings.Repeat("x", maxVariable-2) + "}}",
	}
	for _, mode := range strings.Fields("400 440 444 500 550 555 600 640 644 660 700 711 750 755 770 775 777 1777 2750 2775 0256 0o420") {
		texts = append(texts, aVolume+"mode: "+mode)
	}
	for _, text := range texts {
		if got := parsed(t, text).Warnings(); len(got) > 0 {
			t.Errorf("%.70q: %q", text, got)
		}
	}
}

func TestEveryErrorIsReportedOnce(t *testing.T) {
	_, err := Parse("test", strings.NewReader(`timeout: 30
volumes:
  - {device: /dev/nvme1n1, mount: /srv/a, mode: 9}
  - {device: [/dev/sdg], mount: /srv/a}
  - data
files: [{path: a}, b]
hoks: {}
`))
	var got []string
	for _, match := range regexp.MustCompile(`(?m)^bad config: test, line (\d: \S+):`).FindAllStringSubmatch(err.Error(), -1) {
		got = append(got, match[1])
	}
	want := []string{
		"1: timeout", "3: volumes[0].mode", "3: volumes[0].device", "4: volumes[1].device", "4: volumes[1].mount", "5: volumes[2]",
		"6: files[0].content", "6: files[1]", "6: files[0].path", "7: hoks",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the errors are at %q, want %q:\n%v", got, want, err)
	}
}

func TestExpandMakesANewConfig(t *testing.T) {
	const text = `
volumes: [{device: /dev/sdf, tags: {Name: "{node_id}"}, mount: "/srv/{node_id}"}]
hooks: {prepare: "echo {node_id}", env: {A: "{node_id}"}}
instance_store: {mount: "/scratch/{node_id}"}
dns: {zone_id: Z1, name: "db-{node_id}.{tag:domain}."}`
	written, tags := parsed(t, text), map[string]string{"domain": "example.internal"}
	got, err := written.Expand(Values{NodeID: "A1", Tags: tags})
	if err != nil {
		t.Fatal(err)
	}
	if got.DNS.Name != "db-a1.example.internal" || got.InstanceStore.Mount != "/scratch/A1" || got.Hooks.Prepare != "echo {node_id}" || len(got.Warnings()) != 1 {
		t.Errorf("it expands to %+v", got)
	}
	if !reflect.DeepEqual(written, parsed(t, text)) {
		t.Errorf("the config as written became %+v", written)
	}
	for _, id := range []string{"a.b", "a b", "*", "a-", "é", strings.Repeat("a", 61)} {
		if _, err := written.Expand(Values{NodeID: id, Tags: tags}); err == nil || !strings.Contains(err.Error(), "dns.name") {
			t.Errorf("with the node_id %q, the error is %v", id, err)
		}
	}
}
