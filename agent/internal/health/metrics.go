package health

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"nodeagent/agent/internal/files"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/nodestate"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

// WriteMetrics is a Reporter that keeps a file for node_exporter's textfile collector.
func WriteMetrics(instance node.Instance, path string) Reporter {
	failing := false
	return func(_ context.Context, s Snapshot) time.Duration {
		err := files.Publish(path, s.Metrics())
		if err != nil && !failing {
			instance.Log.Warnf("the metrics in %s are not up to date: %v", path, err)
		}
		failing = err != nil
		return 0
	}
}

// Metrics returns the snapshot in Prometheus's text format. docs/monitoring.md lists them.
func (s Snapshot) Metrics() []byte {
	var e exposition
	e.gauge("healthy", "1 if the node's state is healthy.").add(flag(s.State == nodestate.Healthy))
	states := e.gauge("state", "1 for the node's present state.")
	for _, each := range nodestate.All {
		states.add(flag(s.State == each), "state", string(each))
	}
	e.gauge("info", "Which node this is.").add(1, "node_id", s.Saved.NodeID, "instance_id", s.Saved.InstanceID)
	// To the minute, so that an idle node's file changes no more often.
	e.gauge("report_timestamp_seconds", "When these metrics were made, to the minute.").add(float64(s.Now.Truncate(time.Minute).Unix()))
	e.gauge("watch_running", "1 if nodeagent watch is running.").add(flag(s.Watching))
	e.gauge("leader", "1 if health.leader says that this node leads.").add(flag(s.Leads()))
	e.gauge("in_reserve", "1 if this instance has handed its volumes over, and may take them back.").add(flag(s.Phase() == state.InReserve))
	if s.Facts.HasCheck {
		e.gauge("check_failures", "How often in a row the health check has failed.").add(float64(s.Live.Check.Failures))
	}
	s.addVolumes(&e)
	var stale, owed float64
	for _, file := range files.Faults(state.System, s.Saved.InstanceID) {
		stale, owed = stale+flag(file.Stale != ""), owed+flag(file.Owed)
	}
	e.gauge("files_stale", "How many files could not be brought up to date with their source.").add(stale)
	e.gauge("files_on_change_owed", "How many changed files still wait for their on_change to succeed.").add(owed)
	if run := s.Saved.Runs["run"]; !run.Finished.IsZero() {
		e.gauge("run_exit_code", "The exit code of the last run.").add(float64(run.ExitCode))
		phases := e.gauge("run_phase_seconds", "How long each phase of the last run took.")
		for i, took := range run.Durations(run.Finished) {
			phases.add(took.Seconds(), "phase", run.Phases[i].Name)
		}
	}
	backup := s.Live.Backup
	if !backup.Newest.IsZero() {
		e.gauge("backup_last_success_timestamp_seconds", "When the newest complete backup set was made.").add(float64(backup.Newest.Unix()))
	}
	if backup.Every > 0 {
		e.gauge("backup_interval_seconds", "The config's backup.every.").add(backup.Every.Seconds())
	}
	if backup.Every > 0 || backup.Error != "" || !backup.Newest.IsZero() {
		e.gauge("backup_failed", "1 if the latest attempt at a backup failed.").add(flag(backup.Error != ""))
		e.gauge("backup_prune_failed", "1 if an old backup set or copy could not be deleted.").add(flag(backup.PruneError != ""))
	}
	if backup.CopyRegion != "" {
		e.gauge("backup_copy_failed", "1 if the latest attempt at a copy failed.").add(flag(backup.CopyError != ""))
	}
	if backup.CopyRegion != "" && !backup.NewestCopy.IsZero() {
		e.gauge("backup_copy_last_success_timestamp_seconds", "When the newest set that has a complete copy was made.").add(float64(backup.NewestCopy.Unix()))
	}
	return e.Bytes()
}

func (s Snapshot) addVolumes(e *exposition) {
	working := e.gauge("volume_working", "1 unless the volume is missing, dead, read-only or full.")
	for _, v := range s.Volumes {
		working.add(flag(v.Condition == volumes.Working), "volume", v.Name)
	}
	for _, metric := range []struct {
		name, help string
		value      func(Volume) uint64
	}{
		{"volume_available_bytes", "The space that an ordinary user can still write.", func(v Volume) uint64 { return v.Available }},
		{"volume_size_bytes", "The size of the filesystem.", func(v Volume) uint64 { return v.Size }},
		{"volume_free_inodes", "The files that can still be made.", func(v Volume) uint64 { return v.FreeInodes }},
	} {
		family := e.gauge(metric.name, metric.help)
		for _, v := range s.Volumes {
			if v.Mounted {
				family.add(float64(metric.value(v)), "volume", v.Name)
			}
		}
	}
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// An exposition writes gauges. Prometheus's own library brings protobuf, which the size limit has no room for.
type exposition struct{ bytes.Buffer }

// A family takes the samples of one metric, until the next is begun.
type family struct {
	*exposition
	name string
}

func (e *exposition) gauge(name, help string) family {
	fmt.Fprintf(e, "# HELP nodeagent_%s %s\n# TYPE nodeagent_%[1]s gauge\n", name, help)
	return family{e, "nodeagent_" + name}
}

var labelEscape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// add takes labels as names and values in turn.
func (f family) add(value float64, labels ...string) {
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		pairs = append(pairs, labels[i]+`="`+labelEscape.Replace(strings.ToValidUTF8(labels[i+1], "?"))+`"`)
	}
	series := f.name
	if len(pairs) > 0 {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(f, series, strconv.FormatFloat(value, 'f', -1, 64))
}
