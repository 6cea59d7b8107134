package storage

import (
	"context"
	"errors"
	"maps"
	"slices"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/node"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/awserr"
)

func planAttach(ctx context.Context, n node.Node, request node.Request) (plans []volumes.Plan, err error) {
	wanted, err := pick(n, request.Only)
	if err != nil {
		return nil, err
	}
	manager := Manager(n)
	if request.Relaunch {
		manager.MayAttach = func(context.Context) error { return nil }
	}
	plans, err = manager.PlanAttach(ctx, wanted.volumes)
	if wanted.store == nil || err != nil && len(plans) == 0 {
		return plans, err
	}
	plan, storeErr := planStore(ctx, n)
	return append(plans, plan), errors.Join(err, storeErr)
}

func planStore(ctx context.Context, n node.Node) (volumes.Plan, error) {
	store := n.Config.InstanceStore
	plan, err := Manager(n).PlanStore(ctx, store.Spec)
	if !errors.Is(err, volumes.ErrNoStore) {
		return plan, err
	}
	plan = volumes.Plan{Name: store.Name, Mount: store.Mount, Steps: []volumes.Step{}, Warnings: []string{}}
	if !store.Required {
		plan.Warnings = append(plan.Warnings, "the instance type "+n.InstanceType+" has no instance store, and none is required")
		return plan, nil
	}
	plan.Error = noStore(n).Error()
	return plan, noStore(n)
}

func check(ctx context.Context, n node.Node) (checks []node.Check) {
	ctx, cancel := node.CheckContext(ctx)
	defer cancel()
	if n.Config.InstanceStore != nil {
		plan, err := planStore(ctx, n)
		checks = append(checks, node.Checked("instance store", err, "%s", append(plan.Warnings, "found, and usable")[0]))
	}
	covering, _ := volumes.Covering(specsWithStore(n)) // an attach reports an fstab that cannot be read
	for _, name := range slices.Sorted(maps.Keys(covering)) {
		checks = append(checks, node.Checked("volume "+name+": /etc/fstab", covering[name], ""))
	}
	if len(n.Config.Volumes) == 0 {
		return checks
	}
	findings, err := Manager(n).Survey(ctx, Specs(n))
	checks = append(checks, node.Checked("ec2:DescribeVolumes", err, "allowed"))
	for i, finding := range findings {
		checks = append(checks, checkFinding(n.Config, n.Config.Volumes[i], finding)...)
	}
	return checks
}

func checkFinding(cfg *config.Config, v volumes.Spec, f volumes.Finding) []node.Check {
	name := "volume " + v.Name
	checks := []node.Check{node.Checked(name, f.Problem, "%s, in this zone", f.ID)}
	if f.Problem != nil {
		return checks
	}
	var held, deletedWithInstance error
	if f.Holder != "" {
		held = problem.New("%s holds %s", f.Holder, f.ID).WithRemedy("a run waits until that instance terminates, or runs `nodeagent detach`")
	}
	if f.DeleteOnTermination {
		deletedWithInstance = problem.New("%s is deleted with its instance", f.ID).WithRemedy("turn DeleteOnTermination off with `aws ec2 modify-instance-attribute`")
	}
	checks = append(checks, node.Checked(name+": holder", held, "no other instance"), node.Checked(name+": DeleteOnTermination", deletedWithInstance, "off"))
	if v.Attachable() {
		checks = append(checks, node.Permission(name+": ec2:AttachVolume", f.Attach))
	}
	if awserr.Denied(f.Detach) && cfg.Lifecycle.TerminateHook == "" {
		return append(checks, node.Checked(name+": ec2:DetachVolume", nil, "denied, but only `detach` and a drain need it"))
	}
	return append(checks, node.Permission(name+": ec2:DetachVolume", f.Detach))
}

func tools(cfg *config.Config) map[string]string {
	packages := map[string]string{}
	for _, v := range cfg.Volumes {
		maps.Copy(packages, v.Tools())
	}
	if cfg.InstanceStore != nil {
		maps.Copy(packages, volumes.StoreTools(cfg.InstanceStore.Spec))
	}
	return packages
}
