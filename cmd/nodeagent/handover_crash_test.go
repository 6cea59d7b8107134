package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"nodeagent/cmd/ec2sim/sim"
)

const handoverConfig = `
volumes:
  - {device: /dev/sdf, tags: {Name: data-00}, mount: /srv/data}
  - {device: /dev/sdg, tags: {Name: log-00}, mount: /srv/log}
hooks: {script: /etc/nodeagent/hooks.sh}
lifecycle: {launch_hook: launch, terminate_hook: drain}
health: {publish: true}
`

// TestHandoverAfterACrash kills watch at a call of the handover or of the way back. Then it starts watch
// again, or reboots and starts all three units.
func TestHandoverAfterACrash(t *testing.T) {
	t.Parallel()
	for _, point := range []struct {
		action       string
		turn         int32
		done, reboot bool
	}{
		{"DescribeTags", 1, true, false}, {"DescribeTags", 2, true, true},
		{"DetachVolume", 1, false, true}, {"DetachVolume", 2, false, false}, {"DetachVolume", 2, true, true},
		{"AttachVolume", 1, false, true}, {"AttachVolume", 1, true, false}, {"AttachVolume", 2, true, true},
	} {
		t.Run(fmt.Sprintf("%+v", point), func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			data, log := n.volume("data", "ext4", &sim.Volume{Size: 64 * mib}), n.volume("log", "ext4", &sim.Volume{Size: 64 * mib})
			n.cloud.With(func() { n.Policy = nil })
			n.configure(handoverConfig)
			n.write("/srv/hook/configure", "test -e /srv/data/precious -a -e /srv/log/precious || touch /srv/started-without-disks")
			n.run(0)

			var turns atomic.Int32
			var crashed, restarted atomic.Bool
			n.cloud.With(func() {
				n.cloud.Intercept = func(action string, done bool) (cut bool) {
					if cut = action == point.action && done == point.done && turns.Add(1) == point.turn; cut {
						_, err := n.Shell(killAll)
						if crashed.Store(true); err != nil {
							t.Error(err)
						}
					}
					return cut
				}
			})
			n.start("nodeagent", "watch")
			awaitStatus := func(part string) {
				n.until("the status "+part, func() (found bool) {
					if crashed.Load() && !restarted.Swap(true) {
						if point.reboot {
							n.check(n.Reboot())
							n.start("nodeagent", "attach")
							n.start("nodeagent", "run")
						}
						n.start("nodeagent", "watch")
					}
					n.cloud.With(func() { found = strings.Contains(n.Tags["nodeagent:status"], part) })
					return found
				})
			}

			n.cloud.With(func() { n.Tags["nodeagent:handover"] = "i-0newcomer" })
			awaitStatus("handed over")
			if n.cloud.Holder(data) != nil || n.cloud.Holder(log) != nil {
				t.Error("it says that it has handed over, and still has a volume")
			}
			n.cloud.With(func() { delete(n.Tags, "nodeagent:handover") })
			awaitStatus("healthy")
			n.sh("test ! -e /srv/started-without-disks")
			calls := strings.Fields(n.sh("cut -d' ' -f1 /srv/calls"))
			if got := strings.Join(calls, " "); !restarted.Load() || got != "configure health drain configure health" {
				t.Errorf("the hooks called are %q; crashed: %t", got, restarted.Load())
			}
		})
	}
}
