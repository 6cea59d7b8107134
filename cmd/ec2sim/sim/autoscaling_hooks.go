package sim

import (
	"strings"
	"time"
)

// startHook puts an instance in a state that waits for a lifecycle action.
func (c *Cloud) startHook(instance *Instance, state string) {
	instance.State = state
	c.restartHookTimer(instance)
}

func (c *Cloud) restartHookTimer(instance *Instance) {
	g := instance.Group
	if g.Boot == nil {
		return
	}
	instance.heartbeats++
	state, heartbeats := instance.State, instance.heartbeats
	c.after(time.Duration(g.HeartbeatTimeout)*time.Second, func() {
		c.With(func() {
			if instance.State == state && instance.heartbeats == heartbeats {
				c.endHook(instance, g.DefaultResult)
			}
		})
	})
}

func (c *Cloud) endHook(instance *Instance, result string) {
	switch terminating := instance.State == "Terminating:Wait"; {
	case terminating && result == "ABANDON" && instance.Group.Retains:
		instance.State = "Terminating:Retained"
	case !terminating && result == "CONTINUE":
		instance.State = instance.Target
	case instance.launching() && instance.Group.DrainsLaunching:
		c.startTermination(instance, ByAbandon)
	case instance.launching():
		instance.EndedBy = ByAbandon
		fallthrough
	default:
		c.letGo(instance)
	}
	c.scale(instance.Group)
}

// Complete ends the hook of an instance whose agent has no machine.
func (c *Cloud) Complete(instance *Instance, result string) {
	c.With(func() {
		if strings.HasSuffix(instance.State, ":Wait") {
			c.endHook(instance, result)
		}
	})
}

// Heartbeat starts the timer of the instance's hook again.
func (c *Cloud) Heartbeat(instance *Instance) { c.With(func() { c.restartHookTimer(instance) }) }

// waiting returns the instance whose active lifecycle action a request names.
func (c *Cloud) waiting(r request) (*Instance, *Fault) {
	instance := c.instance(r.form.Get("InstanceId"))
	if instance != nil && instance.Group != nil && strings.HasSuffix(instance.State, ":Wait") {
		hook := instance.Group.LaunchHook
		// An instance that has been in service meets the terminate hook on its way back to a warm pool.
		if strings.HasSuffix(instance.State, "Terminating:Wait") || instance.State == "Warmed:Pending:Wait" && len(instance.Verdicts) > 0 {
			hook = instance.Group.TerminateHook
		}
		if r.form.Get("AutoScalingGroupName") == instance.Group.Name && r.form.Get("LifecycleHookName") == hook {
			return instance, nil
		}
	}
	return nil, fault("ValidationError", "No active Lifecycle Action found with instance ID %s", r.form.Get("InstanceId"))
}

func (c *Cloud) recordHeartbeat(r request) (any, *Fault) {
	instance, failure := c.waiting(r)
	if failure == nil {
		c.restartHookTimer(instance)
	}
	return struct{}{}, failure
}

func (c *Cloud) completeLifecycleAction(r request) (any, *Fault) {
	instance, failure := c.waiting(r)
	if failure != nil {
		return nil, failure
	}
	instance.Verdicts = append(instance.Verdicts, r.form.Get("LifecycleActionResult"))
	c.endHook(instance, r.form.Get("LifecycleActionResult"))
	return struct{}{}, nil
}

// letGo ends an instance only if its group replaces it. Otherwise it stays up, to be looked at.
func (c *Cloud) letGo(instance *Instance) {
	if instance.State = "Terminating:Proceed"; instance.Group.Boot != nil {
		c.after(instance.Group.ShutdownTime, func() { c.Terminate(instance) })
	}
}
