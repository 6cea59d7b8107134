package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/agent/internal/health"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/agent/internal/storage"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

const (
	// maxExcluded is how many volumes CreateSnapshots can leave out.
	maxExcluded = 40
	// retryTime is how long EC2's passing errors are retried. It covers the 15 s that EC2 wants between two snapshots.
	retryTime = 30 * time.Second
	// syncTimeout bounds a sync, which can hang for ever on a stalled volume.
	syncTimeout = 2 * time.Minute
)

// A target is a node whose volumes are all there to be backed up.
type target struct {
	node.Node
	// label lacks the id and the kind, which each call gives.
	label  backupset.Label
	places []volumes.Place
	// excluded are the other data volumes of the instance.
	excluded []string
	// copyTags is false if the volumes' own tags would crowd or contradict the set's.
	copyTags bool
}

func groupOf(n node.Node) (string, error) {
	if group := cmp.Or(n.Group, n.Records.State().Group); group != "" {
		return group, nil
	}
	return "", problem.Invalid("this node has no Auto Scaling group, and backups are filed by group").
		WithRemedy("name it in lifecycle.group, or let the agent read the instance's tags")
}

// inspect asks the kernel and EC2 what would be backed up now. It changes nothing.
func inspect(ctx context.Context, n node.Node) (target, error) {
	group, err := groupOf(n)
	if err != nil {
		return target{}, err
	}
	if n.Records.Read().Handover.GivingUp() {
		return target{}, problem.New("this instance is in reserve, and has handed its volumes over").WithRemedy("make the backup on the instance that has them")
	}
	places, err := placesOf(n)
	if err != nil {
		return target{}, err
	}
	if err := checkVolumes(n, places); err != nil {
		return target{}, err
	}
	attached, err := attachedVolumes(ctx, n, places)
	if err != nil {
		return target{}, err
	}
	label := backupset.Label{Group: group, Cluster: clusterOf(ctx, n), Manifest: backupset.Manifest{Zone: n.Zone, NodeID: n.NodeID}}
	var own []backupset.Volume
	for i, spec := range n.Config.Volumes {
		v := attached[places[i].ID]
		if v.Has(backupset.TagRetired) {
			return target{}, problem.Refused("volume %s (%s) is retired, so no backup is made or deleted", spec.Name, v.ID).
				WithRemedy("finish the restore by replacing this instance, or undo it as docs/restore.md shows")
		}
		label.Members, own = append(label.Members, newMember(spec, v)), append(own, v)
		delete(attached, v.ID)
	}
	maps.DeleteFunc(attached, func(_ string, v backupset.Volume) bool { return v.IsRoot() })
	if len(attached) > maxExcluded {
		return target{}, problem.New("the instance has %d volumes besides the config's, and EC2 can leave only %d out of a set", len(attached), maxExcluded).WithRemedy("detach some")
	}
	tags, err := label.Tags()
	if err != nil {
		return target{}, problem.Invalid("%w", err).WithRemedy("select the volumes by fewer or shorter tags")
	}
	return target{n, label, places, slices.Sorted(maps.Keys(attached)), canCopyTags(own, len(tags))}, nil
}

// placesOf says where the latest run put each of the config's volumes.
func placesOf(n node.Node) (places []volumes.Place, err error) {
	if len(n.Config.Volumes) == 0 {
		return nil, problem.Invalid("the config lists no volume to back up").WithRemedy("add one under `volumes`")
	}
	saved := n.Records.State().Volumes
	for _, spec := range storage.Specs(n) {
		i := slices.IndexFunc(saved, func(v state.Volume) bool { return v.ID == spec.LastID })
		if i < 0 || spec.LastID == "" {
			return nil, problem.New("volume %s is missing: this instance has not attached it", spec.Name).
				WithRemedy("run `nodeagent attach`; after a change to the config, restart nodeagent-watch.service too")
		}
		places = append(places, volumes.Place{Ready: volumes.Ready{ID: saved[i].ID, Disk: saved[i].Disk}, Mount: spec.Mount})
	}
	return places, nil
}

// checkVolumes lets a full or read-only volume pass, since that is when a backup is wanted most.
func checkVolumes(n node.Node, places []volumes.Place) error {
	usages, err := volumes.Check(places)
	for i, usage := range usages {
		if usage.Condition == volumes.Missing || usage.Condition == volumes.Dead {
			err = errors.Join(err, fmt.Errorf("volume %s (%s): %w", n.Config.Volumes[i].Name, places[i].ID, usage.Problem))
		}
	}
	return err
}

func attachedVolumes(ctx context.Context, n node.Node, places []volumes.Place) (attached map[string]backupset.Volume, err error) {
	ctx, cancel := context.WithTimeout(ctx, retryTime)
	defer cancel()
	err = n.Wait.Until(ctx, poll.API, func() error {
		listed, err := backupset.Volumes(ctx, n.AWS.EC2, backupset.Filter("attachment.instance-id", n.InstanceID))
		if err != nil {
			return retryTransient(err)
		}
		attached = map[string]backupset.Volume{}
		for _, v := range listed {
			attached[v.ID] = v
		}
		for _, place := range places {
			if attached[place.ID].ID == "" {
				return poll.Pending("EC2 to show %s as attached", place.ID)
			}
		}
		return nil
	})
	return attached, err
}

// clusterOf reads the tag afresh, since a watch that started during an outage may never have seen it.
func clusterOf(ctx context.Context, n node.Node) string {
	if cluster, known := n.Tags[view.ClusterTag]; known {
		return cluster
	}
	tags := map[string]string{}
	_ = n.TagReader(n.Config).Read(ctx, tags) // a node need not have a cluster, nor any way to read its tags
	return tags[view.ClusterTag]
}

// newMember keeps only the figures that CreateVolume takes: EC2 reports IOPS for gp2 too, but refuses them.
func newMember(spec volumes.Spec, v backupset.Volume) backupset.Member {
	member := backupset.Member{Name: spec.Name, Volume: v.ID, Device: v.Device, Selector: spec.Tags, Type: v.Type}
	switch v.Type {
	case "gp3":
		member.IOPS, member.Throughput = v.IOPS, v.Throughput
	case "io1", "io2":
		member.IOPS = v.IOPS
	}
	return member
}

func canCopyTags(own []backupset.Volume, setTags int) bool {
	return !slices.ContainsFunc(own, func(v backupset.Volume) bool {
		return len(v.Tags)+setTags > backupset.MaxTags || slices.ContainsFunc(slices.Collect(maps.Keys(v.Tags)), backupset.IsSetTag)
	})
}

// sync writes out all the filesystems side by side, and then makes sure that they still work.
func (t target) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	defer t.Wait.Remind(ctx, "the filesystems to sync")()
	results := make(chan error, len(t.places))
	for _, place := range t.places {
		go func() { results <- syncPlace(place) }()
	}
	var err error
	for range t.places {
		select {
		case result := <-results:
			err = errors.Join(err, result)
		case <-ctx.Done():
			return fmt.Errorf("sync the filesystems: %w", context.Cause(ctx))
		}
	}
	return cmp.Or(checkVolumes(t.Node, t.places), err)
}

func syncPlace(place volumes.Place) error {
	if place.Mount == "" {
		return nil // whatever uses a bare disk does its own flushing
	}
	root, err := os.Open(place.Mount)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := syncFilesystem(root); err != nil {
		return fmt.Errorf("sync %s: %w", place.Mount, err)
	}
	return nil
}

// hasLaunch is false for a node that `attach` alone puts in service.
func hasLaunch(n node.Node) bool {
	return n.Config.Lifecycle.LaunchHook != "" || n.Config.Hooks.Script != ""
}

// isServing is false before the launch, when the data may be only half set up, and once the node is leaving.
func isServing(n node.Node) bool {
	stored := n.Records.Read()
	_, notAttached := placesOf(n)
	return stored.Err == nil && !stored.Phase().Away() && (stored.HasServed() || !hasLaunch(n) && notAttached == nil)
}

// mayStartService guards an owed `after`, which must not start the service without its disks, or during a drain.
func mayStartService(n node.Node) bool {
	places, err := placesOf(n)
	return err == nil && checkVolumes(n, places) == nil && !n.Records.Phase().Away()
}

// isHealthy wants the latest check to have passed, since the damage may be newer than health.failures checks.
func isHealthy(n node.Node) bool {
	now, err := health.Read(n.Records.Store)
	if err == nil && now.State == nodestate.Starting && !hasLaunch(n) {
		return !slices.ContainsFunc(now.Volumes, func(v health.Volume) bool { return v.Condition != volumes.Working })
	}
	return err == nil && now.State == nodestate.Healthy && now.Live.Check.Failures == 0
}

// awaitCheck gives the check of a watch that has just started the time to show how the node is.
func awaitCheck(ctx context.Context, n node.Node, started time.Time) {
	for n.Config.Health.Check != "" && time.Since(started) < min(n.Config.Backup.Every, time.Minute) && ctx.Err() == nil {
		now, err := health.Read(n.Records.Store)
		if err != nil || now.State != nodestate.Unknown && (now.State != nodestate.Healthy || now.Live.Check.At.After(started)) {
			return
		}
		poll.Sleep(ctx, 100*time.Millisecond)
	}
}
