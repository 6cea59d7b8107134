package storage

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

// growRetry is the pause after a grow that failed, which is seldom for a passing reason.
const growRetry = 5 * time.Minute

func places(all []disk) []volumes.Place {
	places := make([]volumes.Place, len(all))
	for i, d := range all {
		places[i] = volumes.Place{Ready: d.found, Mount: d.Mount, ReadOnly: d.ReadOnly()}
	}
	return places
}

// CheckWorking returns an error if a disk is missing, dead or read-only now. A full one can still serve reads.
func CheckWorking(n node.Node) error {
	all := disks(n)
	usages, err := volumes.Check(places(all))
	for i, usage := range usages {
		if usage.Condition != volumes.Working && usage.Condition != volumes.Full {
			err = errors.Join(err, fmt.Errorf("volume %s (%s) is %s: %w", all[i].Name, all[i].found.ID, usage.Condition, usage.Problem))
		}
	}
	return err
}

// followGrowth never attaches or mounts, so it cannot undo a `detach`.
func followGrowth(ctx context.Context, n node.Node) {
	notBefore := map[string]time.Time{}
	for {
		// A look at a volume would keep it busy for a `detach`.
		if !n.Records.Phase().Away() {
			growAll(ctx, n, notBefore)
		}
		if !poll.Sleep(ctx, n.Config.Health.Every) {
			return
		}
	}
}

func growAll(ctx context.Context, n node.Node, notBefore map[string]time.Time) {
	all := disks(n)
	usages, _ := volumes.Check(places(all)) // the node's state reports a look that fails
	for i, usage := range usages {
		d := all[i]
		if !usage.Growable || time.Now().Before(notBefore[d.Name]) {
			continue
		}
		err := locked(ctx, n, func() error {
			_, err := Manager(n).Grow(ctx, d.Spec, d.found)
			return err
		})
		if err != nil && ctx.Err() == nil {
			n.Log.Named(d.Name).Warnf("could not grow %s; trying again in %s: %v", d.Mount, growRetry, err)
			notBefore[d.Name] = time.Now().Add(growRetry)
		}
	}
}

func variables(n node.Node) (env []string, err error) {
	all := disks(n)
	usages, err := volumes.Inspect(places(all), filePaths(n))
	if err != nil {
		return nil, err
	}
	set := func(name, value string) { env = append(env, name+"="+value) }
	first, filesystem := disk{}, ""
	if len(n.Config.Volumes) > 0 {
		first, filesystem = all[0], usages[0].Filesystem
	}
	set("VOLUME_ID", first.found.ID)
	set("DEVICE_NAME", first.Device)
	set("MOUNT_PATH", first.Mount)
	set("FILE_SYSTEM_TYPE", filesystem)
	set("COMMA_SEPARATED_MOUNT_PARAMS", strings.Join(first.Options, ","))
	set("OWNER", first.Owner.User)
	set("GROUP", first.Owner.Group)
	for i, d := range all[:len(n.Config.Volumes)] {
		prefix := "NODEAGENT_VOLUME_" + config.VariableName(d.Name)
		set(prefix+"_ID", d.found.ID)
		set(prefix+"_DEVICE", usages[i].Disk)
		set(prefix+"_MOUNT", d.Mount)
		set(prefix+"_EMPTY", strconv.FormatBool(usages[i].Empty))
	}
	if n.Config.InstanceStore != nil {
		// A store that is not required may not be there.
		mount, empty := "", false
		if last := len(all) - 1; last == len(n.Config.Volumes) {
			mount, empty = all[last].Mount, usages[last].Empty
		}
		set("NODEAGENT_INSTANCE_STORE_MOUNT", mount)
		set("NODEAGENT_INSTANCE_STORE_EMPTY", strconv.FormatBool(empty))
	}
	return env, nil
}
