package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

// killAll ends the agent and every other process of the instance. The guard keeps it inside one.
const killAll = "[[ -d /.root-volume ]] && kill -KILL -1"

// toolWrapper stands on PATH for each tool. A call is named by its tool, its disk and its turn, since
// volumes proceed side by side. With $SURVEY it lists the points at which a call can be killed, and
// with $CRASH it kills at one: before, after, or on entering the Nth system call of a kind.
const toolWrapper = `#!/bin/bash
tool=${0##*/} real=$(PATH=${PATH#*:} command -v "${0##*/}") disk=
[[ $* =~ nvme[0-9]n1|/srv/[a-z]+ ]] && disk=${BASH_REMATCH##*/}
echo >>"/tmp/$tool-$disk"
call=$tool-$disk-$(wc -l <"/tmp/$tool-$disk")
die() { touch /srv/crashed; ` + killAll + `; exit 99; }
if [[ ${SURVEY-} ]]; then
  strace -qq -o "/tmp/$call" -e trace=pwrite64,fsync,ioctl,mount,fsmount,write "$real" "$@"
  status=$?
  points="before after"
  for syscall in pwrite64 fsync mount fsmount ioctl write; do
    count=$(grep -c "^$syscall(" "/tmp/$call") || continue
    points+=" $syscall:$(((count + 1) / 2))"
    [[ $tool == mkfs* ]] || break
    points+=" $syscall:$count"
    [[ $syscall == fsync ]] && break
  done
  printf "$call %s\n" $points >>/srv/points
  exit $status
fi
case ${CRASH-} in
"$call before") die ;;
"$call after") "$real" "$@"; die ;;
"$call "*) point=${CRASH#* }; strace -qq -o /dev/null -e "inject=${point%:*}:signal=KILL:when=${point#*:}" "$real" "$@"; die ;;
esac
exec "$real" "$@"
`

// tracer runs the agent to reach the writes that it makes itself. With CRASH="own KIND N" it kills it
// after the Nth of a kind, or with N of 0 on entering the first. With $SURVEY it lists those points.
const tracer = `#!/bin/bash
declare -A calls=([state]=renameat,renameat2 [fstab]=renameat,renameat2 [files]=fchownat [root]=fchown)
trace() { strace -f -b execve -qq -e signal=none -e status=successful "$@" nodeagent run; }
if [[ ${SURVEY-} ]]; then
  trace -o /tmp/own -e trace=renameat,renameat2,fchownat,fchown || exit
  for pair in 'state state.json"' 'fstab /etc/fstab"' 'files fchownat(' 'root fchown('; do
    count=$(grep -cF "${pair#* }" /tmp/own) && seq -f "own ${pair% *} %g" 0 "$count" >>/srv/points
  done
  exit 0
fi
read -r _ kind turn <<<"$CRASH"
die='touch /srv/crashed; ` + killAll + `'
only=(-e "trace=${calls[$kind]}")
[[ $kind == state ]] && only+=(-P /var/lib/nodeagent/state.json)
[[ $kind == fstab ]] && only+=(-P /etc/fstab)
if ((turn == 0)); then
  trace "${only[@]}" -o /dev/null -e "inject=${calls[$kind]}:signal=KILL" && exit 0 # it was never hit
  eval "$die"
  kill -KILL $$
fi
# strace counts for each thread, so its output is counted here. The delay gives the kill time to arrive.
trace "${only[@]}" -o >(head -n "$turn" >/dev/null; eval "$die") -e "inject=${calls[$kind]}:delay_exit=30000"
wait $! # for that kill: a second one could come late, and hit the next run
`

// The hooks keep a copy of what they write on the root disk, to tell whether a rerun lost it.
const crashHooks = `
configure_cluster_node() {
  for name in data log; do
    [[ -e /srv/copy-$name ]] && continue
    echo "$RANDOM$RANDOM" | dd of=/srv/$name/written conv=fsync status=none
    cp /srv/$name/written /srv/new-copy && mv /srv/new-copy /srv/copy-$name
  done
}
wait_for_healthy_cluster() {
  cmp /srv/data/written /srv/copy-data
  echo "$ATTEMPT" >/srv/healthy
}
`

const crashConfig = `
volumes:
  - {device: /dev/sdf, tags: {Name: data-00}, mount: /srv/data, owner: "7:7"}
  - {device: /dev/sdg, tags: {Name: log-00}, mount: /srv/log, owner: "7:7", filesystem: ext4}
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: launch}
`

// A crashRun is one instance, whose agent is killed at one point and then run again.
type crashRun struct {
	*node
	t         *testing.T
	returning bool
	data, log *sim.Volume

	mu      sync.Mutex
	attempt string
	point   string
	turns   map[string]int
	// passed lists the points in API calls that the agent has come by.
	passed []string
}

func TestCrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	for name, returning := range map[string]bool{"first boot": false, "replacement": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			survey := newCrashRun(t, returning, "")
			survey.exits(0, survey.agent("survey", "SURVEY=1"))
			ownSurvey := newCrashRun(t, returning, "own")
			ownSurvey.exits(0, ownSurvey.agent("survey", "SURVEY=1"))
			points := slices.Concat(survey.passed, strings.Split(survey.sh("cat /srv/points")+"\n"+ownSurvey.sh("cat /srv/points"), "\n"))
			slices.Sort(points)
			for _, write := range []string{"pwrite64", "own state 2", "own fstab 1", "own files 1", "own root 1"} {
				if !slices.ContainsFunc(points, func(p string) bool { return strings.Contains(p, write) }) {
					t.Fatalf("the survey found no %q to interrupt: %q", write, points)
				}
			}
			for _, point := range slices.Compact(points) {
				t.Run(point, func(t *testing.T) {
					t.Parallel()
					newCrashRun(t, returning, point).crashAndRerun()
				})
			}
		})
	}
}

func newCrashRun(t *testing.T, returning bool, point string) *crashRun {
	c := &crashRun{node: newNode(t), t: t, returning: returning, point: point, turns: map[string]int{}}
	c.data, c.log = c.volume("data", "zeros", &sim.Volume{ID: "vol-0000000a"}), c.volume("log", "zeros", &sim.Volume{ID: "vol-0000000b"})
	if returning {
		// Both have grown since they were made.
		c.mkfs(c.data, "xfs", "-d", "size=400m")
		c.mkfs(c.log, "ext4")
		c.check(c.log.Image.Truncate(2 << 30))
	}
	c.configure(crashConfig)
	c.write("/opt/tracer", tracer)
	c.write("/etc/nodeagent/hooks.sh", crashHooks)
	for _, tool := range []string{"blkid", "mkfs.xfs", "mkfs.ext4", "e2fsck", "mount", "xfs_growfs", "resize2fs", "dd", "cmp"} {
		c.write("/opt/wrappers/"+tool, toolWrapper)
	}
	c.cloud.With(func() {
		c.Policy = sim.Allow(append([]string{"autoscaling:DescribeAutoScalingInstances"}, leastPolicy...)...)
		c.cloud.Intercept = c.intercept
	})
	return c
}

func (c *crashRun) agent(attempt, variable string) *sim.Process {
	c.mu.Lock()
	c.attempt = attempt
	c.mu.Unlock()
	if strings.HasPrefix(c.point, "own") && attempt != "second" {
		return c.start("ATTEMPT="+attempt, variable, "/opt/tracer")
	}
	return c.start("PATH=/opt/wrappers:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "ATTEMPT="+attempt, variable, "nodeagent", "run")
}

func (c *crashRun) intercept(action string, done bool) (cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if action == "CompleteLifecycleAction" && !done {
		// A crash during this call would end a shell too, so none is used.
		var healthy []byte
		err := c.Do(func() (err error) {
			healthy, err = os.ReadFile("/srv/healthy")
			return err
		})
		if string(healthy) != c.attempt+"\n" {
			c.t.Errorf("the %s run sent a verdict without a health check of its own: read %q (%v)", c.attempt, healthy, err)
		}
	}
	moment := map[bool]string{false: "before", true: "after"}[done]
	c.turns[action+moment]++
	point := fmt.Sprintf("%s-%d %s", action, c.turns[action+moment], moment)
	if point == "AttachVolume-2 before" && c.attempt != "second" {
		// Points name their disks, so the first volume must always be nvme1n1.
		_, _ = c.Shell("until [[ -e /sys/block/nvme1n1 ]]; do sleep 0.01; done")
	}
	if c.passed = append(c.passed, point); point != c.point || c.attempt != "first" {
		return false
	}
	if _, err := c.Shell("touch /srv/crashed; " + killAll); err != nil {
		c.t.Error(err)
	}
	return true
}

func (c *crashRun) crashAndRerun() {
	c.exits(-1, c.agent("first", "CRASH="+c.point))
	c.sh("test -e /srv/crashed")
	// A call that was sent just before the kill must not be taken for one of the second run.
	c.until("the first run's calls to be answered", func() bool { return c.sh("ss --tcp --numeric --no-header") == "" })
	log := c.exits(0, c.agent("second", "CRASH="))
	c.wantVerdicts("CONTINUE")
	c.sh(`nodeagent status
		for name in data log; do
			cmp /srv/$name/written /srv/copy-$name
			test "$(stat -c %u:%g /srv/$name) $(grep -c " /srv/$name " /etc/fstab)" = "7:7 1"
			test "$(getfattr --only-values -n trusted.nodeagent.node_id /srv/$name)" = 00
		done`)
	if c.returning {
		// Growing ext4 takes CAP_SYS_RESOURCE, which sandboxes often lack, so only the VM test checks its result.
		got := c.sh(`cat /srv/{data,log}/precious; echo; stat -c %u /srv/{data,log}/precious; df -BM --output=size /srv/data | tail -n 1 | tr -d ' '`)
		if want := c.data.ID + c.log.ID + "\n7\n7\n960M"; got != want {
			c.t.Errorf("the volumes show %q, want %q:\n%s", got, want, log)
		}
	}
	c.sh("umount /srv/data /srv/log; xfs_repair -n /dev/sdf; e2fsck -fn /dev/sdg")
}
