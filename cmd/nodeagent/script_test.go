package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"nodeagent/cmd/ec2sim/sim"
)

// A stage is what one script plays on. It starts as a booted node "00" with defaultConfig,
// recordingHooks and leastPolicy, and no volume.
type stage struct {
	*node
	ts      *testscript.TestScript
	volumes map[string]*sim.Volume
	started map[string]*sim.Process
	// other is an instance that only holds volumes.
	other *sim.Instance
	// events are the status tag's values and the verdicts, since the verb `record-events`.
	events []string
}

// verbs are the scripts' commands. Whatever they run, runs on the instance.
// The test file of a feature may add its own, from an init function.
var verbs = map[string]func(s *stage, args []string){
	// nodeagent ARGS, sh SCRIPT and exits CODE ARGS run to the end, for stdout and stderr to check.
	"nodeagent": func(s *stage, args []string) { s.finish(0, s.start(append([]string{"nodeagent"}, args...)...)) },
	"sh":        func(s *stage, args []string) { s.finish(0, s.start("bash", "-euo", "pipefail", "-c", args[0])) },
	"exits":     func(s *stage, args []string) { s.finish(s.number(args[0]), s.start(args[1:]...)) },

	// start NAME ARGS; logged NAME REGEXP waits; signal NAME TERM; pause NAME, until signal NAME CONT; finish NAME CODE.
	"start": func(s *stage, args []string) { s.started[args[0]] = s.start(args[1:]...) },
	"logged": func(s *stage, args []string) {
		p := s.started[args[0]]
		defer func() { s.ts.Logf("%s", p.Stderr()) }() // a wait that fails shows what was logged instead
		s.until(args[1], func() bool { return regexp.MustCompile(args[1]).MatchString(p.Stderr()) })
	},
	"signal": func(s *stage, args []string) { s.check(s.started[args[0]].Signal(unix.SignalNum("SIG" + args[1]))) },
	"pause":  func(s *stage, args []string) { s.pause(s.started[args[0]]) },
	"finish": func(s *stage, args []string) { s.finish(s.number(args[1]), s.started[args[0]]) },
	// until SCRIPT waits for it to succeed.
	"until": func(s *stage, args []string) {
		s.until(args[0], func() bool { _, err := s.Shell(args[0]); return err == nil })
	},

	// config FILE, where $NAME is a volume's id; put FILE PATH; object BUCKET/KEY FILE; hook configure|health|drain BODY.
	"config": func(s *stage, args []string) {
		s.configure(os.Expand(s.ts.ReadFile(args[0]), func(name string) string { return s.named(name).ID }))
	},
	"put": func(s *stage, args []string) { s.write(args[1], s.ts.ReadFile(args[0])) },
	"object": func(s *stage, args []string) {
		content := []byte(s.ts.ReadFile(args[1]))
		s.cloud.With(func() { s.cloud.Objects[args[0]] = content })
	},
	"hook": func(s *stage, args []string) { s.write("/srv/hook/"+args[0], args[1]) },
	// parameter NAME VALUE; secret NAME VALUE.
	"parameter": func(s *stage, args []string) { s.cloud.With(func() { s.cloud.Parameters[args[0]] = args[1] }) },
	"secret":    func(s *stage, args []string) { s.cloud.With(func() { s.cloud.Secrets[args[0]] = args[1] }) },

	// store NAME CONTENT plugs in an instance store disk, and sets $NAME to its serial.
	"store": (*stage).addStore,
	// volume NAME CONTENT [YAML] sets $NAME. CONTENT may be another volume's name, for a snapshot of it.
	"volume": (*stage).addVolume,
	// attach NAME DEVICE [other]; unplug NAME, to attach it elsewhere; release ends the other instance; resize NAME GIB.
	"attach": func(s *stage, args []string) {
		s.check(s.cloud.Attach(s.named(args[0]), s.instance(append(args, "this")[2]), args[1]))
	},
	"unplug":  func(s *stage, args []string) { s.check(s.Unplug(s.named(args[0]))) },
	"release": func(s *stage, _ []string) { s.cloud.Terminate(s.other) },
	"resize":  func(s *stage, args []string) { s.check(s.Resize(s.named(args[0]), int64(s.number(args[1]))<<30)) },

	// set cloud|group|instance|NAME YAML changes fields of the simulator's structs, spelled in lower case.
	"set": (*stage).set,
	// allow ACTION... adds to leastPolicy; policy [SID-PREFIX] takes the last stdout, less those statements.
	"allow": func(s *stage, args []string) {
		s.setPolicy(sim.Allow(append(args, leastPolicy...)...))
	},
	"policy": (*stage).adoptPolicy,

	// reboot; stopstart, which also blanks the instance store; replace [xen|baked].
	"stopstart": func(s *stage, _ []string) { s.check(s.StopAndStart()) },
	"reboot":    func(s *stage, _ []string) { s.check(s.Reboot()) },
	"replace": func(s *stage, args []string) {
		s.replace(map[string]sim.MachineOptions{"xen": {Xen: true}, "baked": {Root: s.Root}}[strings.Join(args, "")])
	},

	// These assert: verdicts [VERDICT...]; hooks [FUNCTION...], as called so far; holder NAME this|other|none;
	// calls ACTION|any COUNT. called ACTION COUNT waits for at least that many.
	"verdicts": func(s *stage, args []string) { s.wantVerdicts(args...) },
	"hooks": func(s *stage, args []string) {
		s.want("the hooks called", strings.Join(strings.Fields(s.sh("cut -d' ' -f1 /srv/calls")), " "), strings.Join(args, " "))
	},
	"holder": func(s *stage, args []string) {
		s.want("that is the holder", s.cloud.Holder(s.named(args[0])) == s.instance(args[1]), true)
	},
	"calls": func(s *stage, args []string) {
		s.want("the count", s.cloud.Count(strings.TrimPrefix(args[0], "any")), s.number(args[1]))
	},
	"called": func(s *stage, args []string) {
		s.until(args[0], func() bool { return s.cloud.Count(args[0]) >= s.number(args[1]) })
	},
	// record NAME ZONE TYPE VALUE TTL, or record NAME none, asserts. tag instance|NAME KEY REGEXP waits; no tag is ''.
	"record": (*stage).wantRecord,
	"tag":    (*stage).awaitTag,
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

func runScripts(t *testing.T, dir string) {
	t.Parallel()
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, verb := range verbs {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			s := ts.Value("stage").(*stage)
			s.ts, s.fatalf = ts, ts.Fatalf
			verb(s, args)
		}
	}
	testscript.Run(t, testscript.Params{Dir: dir, Cmds: commands, Setup: func(env *testscript.Env) error {
		n := startNode(func(format string, args ...any) { env.T().Fatal(fmt.Sprintf(format, args...)) })
		s := &stage{node: n, volumes: map[string]*sim.Volume{}, started: map[string]*sim.Process{}, other: n.cloud.Launch(nil)}
		env.Values["stage"] = s
		env.Setenv("other", s.other.ID)
		env.Defer(func() {
			n.cloud.Close()
			if n.Tokenless > 0 {
				env.T().Fatal("the agent used IMDSv1")
			}
		})
		return nil
	}})
}

func (s *stage) finish(code int, p *sim.Process) {
	fmt.Fprint(s.ts.Stderr(), s.exits(code, p))
	fmt.Fprint(s.ts.Stdout(), p.Stdout())
}

// pause returns once the process has stopped.
func (s *stage) pause(p *sim.Process) {
	s.check(p.Signal(unix.SIGSTOP))
	s.check(unix.Waitid(unix.P_PID, p.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
}

func (s *stage) want(what string, got, want any) {
	if got != want {
		s.fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (s *stage) number(text string) int {
	number, err := strconv.Atoi(text)
	s.check(err)
	return number
}

func (s *stage) named(name string) *sim.Volume {
	if name == "root" {
		return s.Root
	} else if s.volumes[name] == nil {
		s.fatalf("there is no volume %s", name)
	}
	return s.volumes[name]
}

func (s *stage) instance(which string) *sim.Instance {
	instance, known := map[string]*sim.Instance{"this": s.Instance, "other": s.other, "none": nil}[which]
	s.want("that names an instance", known, true)
	return instance
}

func (s *stage) decode(text string, into any) {
	decoder := yaml.NewDecoder(strings.NewReader("{" + text + "}"))
	decoder.KnownFields(true)
	var err error
	s.cloud.With(func() { err = decoder.Decode(into) })
	s.check(err)
}

func (s *stage) set(args []string) {
	target := map[string]any{"cloud": s.cloud, "group": s.group, "instance": s.Instance}[args[0]]
	if target == nil {
		target = s.named(args[0])
	}
	s.decode(args[1], target)
}

func (s *stage) addVolume(args []string) {
	name, content, v := args[0], args[1], &sim.Volume{}
	s.decode(strings.Join(args[2:], ""), v)
	if source := s.volumes[content]; source != nil {
		v.Snapshot, v.Size = "snap-0123456789abcdef0", source.Size
		s.volume(name, "zeros", v)
		s.onImage("", "cp", "--sparse=always", source.Path(), v.Path())
	} else {
		s.volume(name, content, v)
	}
	s.volumes[name] = v
	s.ts.Setenv(name, v.ID)
}

func (s *stage) setPolicy(policy *sim.Policy) {
	s.cloud.With(func() { s.Policy, s.group.Policy = policy, policy })
}

func (s *stage) adoptPolicy(args []string) {
	policy := &sim.Policy{}
	s.check(json.Unmarshal([]byte(s.ts.ReadFile("stdout")), policy))
	policy.Statement = slices.DeleteFunc(policy.Statement, func(statement sim.Statement) bool {
		return len(args) > 0 && strings.HasPrefix(statement.Sid, args[0])
	})
	s.setPolicy(policy)
}

func (s *stage) addStore(args []string) {
	v, err := s.cloud.NewInstanceStore(1 << 30)
	s.check(err)
	s.fill(v, args[1])
	s.check(s.Plug(v, ""))
	s.volumes[args[0]] = v
	s.ts.Setenv(args[0], v.ID)
}

func (s *stage) awaitTag(args []string) {
	tags := s.Tags
	if args[0] != "instance" {
		tags = s.named(args[0]).Tags
	}
	var value string
	defer func() { s.ts.Logf("the tag is %q", value) }()
	s.until("the tag to match "+args[2], func() bool {
		s.cloud.With(func() { value = tags[args[1]] })
		return regexp.MustCompile(args[2]).MatchString(value)
	})
}

func (s *stage) wantRecord(args []string) {
	got := "none"
	s.cloud.With(func() {
		if r, found := s.cloud.Records[args[0]]; found {
			got = fmt.Sprint(r.ZoneID, " ", r.Type, " ", r.Value, " ", r.TTL)
		}
	})
	s.want("the record", got, strings.Join(args[1:], " "))
}
