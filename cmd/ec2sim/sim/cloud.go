// Package sim is a local EC2 for nodeagent's demo and tests. A Cloud answers the AWS calls over HTTP,
// and a Machine is an instance made of namespaces, with loop devices for its volumes.
package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// Where everything is, unless it says otherwise.
const (
	Region  = "us-east-1"
	Zone    = "us-east-1a"
	account = "123456789012"
)

// Cloud is one AWS account. Once an agent runs, touch its fields, and those of its instances, groups
// and volumes, only within With.
type Cloud struct {
	// Latency is added to each API call, half before its effect and half after.
	Latency time.Duration
	// AttachDelay is how long an accepted attach or detach takes.
	AttachDelay time.Duration
	// Staleness is how far DescribeVolumes lags behind, and how late a new instance or snapshot is listed.
	Staleness time.Duration
	// NoImages makes volumes that hold no data, for an account that boots no machine.
	NoImages bool
	// Down fails every API call. The metadata service stays up.
	Down bool
	// Throttled applies EC2's token buckets.
	Throttled bool
	// TinyPages lists one item a page, after an empty first page.
	TinyPages bool
	// Faults are met by the next calls of an action, such as "AttachVolume", one each.
	Faults map[string][]Fault
	// Intercept sees each API call before and after its effect, and may cut the connection there.
	Intercept func(action string, done bool) (cut bool)
	// Objects is S3, by "bucket/key".
	Objects map[string][]byte
	// Parameters is Parameter Store and Secrets is Secrets Manager, by name. A secret that is not UTF-8 is binary.
	Parameters, Secrets map[string]string
	// HostedZones has the domain of each Route 53 zone id. While it is empty, any zone takes any name.
	HostedZones map[string]string
	// Records is Route 53, by name, in lower case and with no final dot.
	Records map[string]Record

	mu         sync.Mutex
	calls      []Call
	volumes    []*Volume
	localDisks []*Volume
	instances  []*Instance
	groups     map[string]*Group
	buckets    map[string]*bucket
	snapshots  snapshotStore
	// versions has every value of each parameter that PutParameter has written.
	versions       map[string][]string
	lastID, timers int
}

// Call is one API request.
type Call struct {
	Action string
	DryRun bool
}

// NewCloud returns an empty account that answers at once.
func NewCloud() *Cloud {
	return &Cloud{
		Faults: map[string][]Fault{}, Objects: map[string][]byte{}, Parameters: map[string]string{}, Secrets: map[string]string{},
		Records: map[string]Record{}, groups: map[string]*Group{}, buckets: map[string]*bucket{}, versions: map[string][]string{},
	}
}

// With runs change while no call is being answered.
func (c *Cloud) With(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// Count returns how often an action, or with "" any action, was called, dry runs aside.
func (c *Cloud) Count(action string) (n int) {
	c.With(func() {
		for _, call := range c.calls {
			if !call.DryRun && (action == "" || call.Action == action) {
				n++
			}
		}
	})
	return n
}

// Close powers every instance off and frees every volume.
func (c *Cloud) Close() {
	var instances []*Instance
	var volumes []*Volume
	c.With(func() { instances, volumes, c.groups = c.instances, slices.Concat(c.volumes, c.localDisks), nil })
	for _, instance := range instances {
		c.Terminate(instance)
	}
	for _, v := range volumes {
		v.Image.Close()
	}
	c.With(c.snapshots.close)
}

func (c *Cloud) newID(kind string) string {
	c.lastID++
	return fmt.Sprintf("%s-0%016x", kind, c.lastID)
}

// after runs a change later. No two timers share an instant, so that on a simulated clock their order is fixed.
func (c *Cloud) after(delay time.Duration, change func()) {
	c.timers++
	time.AfterFunc(delay+time.Duration(c.timers), change)
}

// A Host is what an instance runs on: a Machine, or a VM.
type Host interface {
	Plug(v *Volume, device string) error
	Unplug(v *Volume) error
	// Destroy is a power cut. It returns once the host has let go of every volume.
	Destroy()
}

// Instance is one EC2 instance. Its zero values are those of a well set up node.
type Instance struct {
	Membership `yaml:",inline"`

	ID, Zone, Type string
	// IP is an IPv6 address for an instance that has no other.
	IP       string
	Launched time.Time
	Tags     map[string]string
	Spot     bool
	// Image is the AMI's id.
	Image string
	// Policy is the role's. With none, everything is allowed.
	Policy *Policy

	HopLimit       int
	TokensOptional bool
	TagsOff        bool
	NoCredentials  bool
	// BeyondHopLimit leaves token requests unanswered.
	BeyondHopLimit bool
	// MetadataFaults are the HTTP statuses that the next requests get, one each, by path below /latest/
	// or for "any". A 0 cuts the connection.
	MetadataFaults map[string][]int
	// StaleTags are shown by the metadata service alone.
	StaleTags map[string]string
	// ClockOff makes each service refuse the instance's signatures as expired.
	ClockOff bool
	// HiddenDevices are device names that are taken, though no volume shows them.
	HiddenDevices []string
	// KeySerial, when raised, expires the credentials that were handed out.
	KeySerial int
	// Tokenless counts metadata requests made as IMDSv1.
	Tokenless int

	// Host is nil for an instance that only holds volumes.
	Host Host

	ending bool
	ended  sync.Once
}

// newInstance needs the lock held.
func (c *Cloud) newInstance() *Instance {
	instance := &Instance{ID: c.newID("i"), IP: "10.0.0.10", Zone: Zone, Type: "m7i.large", Tags: map[string]string{}, HopLimit: 1, Launched: time.Now()}
	c.instances = append(c.instances, instance)
	return instance
}

// Terminate ends an instance without warning and frees its volumes. Its group may replace it.
func (c *Cloud) Terminate(instance *Instance) {
	instance.ended.Do(func() {
		var host Host
		c.With(func() {
			host, instance.Host, instance.State, instance.ending = instance.Host, nil, "Terminating:Proceed", true
		})
		if host != nil {
			host.Destroy()
		}
		c.With(func() {
			instance.State = "Terminated"
			for _, v := range c.volumes {
				if a := v.attachment(); a.holder == instance {
					if v.record(attachment{}); v.DeleteOnTermination && a.device != rootDevice {
						v.State = "deleted"
					}
				}
			}
			c.replace(instance)
		})
	})
}

// Ended reports whether an instance has lost its power.
func (c *Cloud) Ended(instance *Instance) (ended bool) {
	c.With(func() { ended = instance.ending })
	return ended
}

func (c *Cloud) instance(id string) *Instance {
	for _, instance := range c.instances {
		if instance.ID == id {
			return instance
		}
	}
	return nil
}
