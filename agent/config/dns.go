package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/problem"
)

const (
	maxDNSName  = 253
	maxDNSLabel = 63
)

var (
	zonePattern  = regexp.MustCompile(`^[A-Z0-9]+$`)
	labelPattern = regexp.MustCompile(`^\w([\w-]*\w)?$`)
)

func (r *report) checkDNS() {
	d := &r.config.DNS
	if d.ZoneID == "" && d.Name == "" {
		return
	}
	d.ZoneID = strings.TrimPrefix(d.ZoneID, "/hostedzone/") // as the AWS CLI prints it
	if !zonePattern.MatchString(d.ZoneID) {
		r.fail("dns.zone_id", fmt.Errorf("%q is not the id of a hosted zone, such as Z0123456789", d.ZoneID))
	}
	if id := r.config.NodeID; id != "" && slices.Contains(Placeholders(d.Name), "node_id") {
		r.checkNodeIDIsLabel(id)
	}
	if !isDNSName(withSampleValues(d.Name)) {
		r.fail("dns.name", fmt.Errorf("%q is not a DNS name, such as db-{node_id}.example.internal", d.Name))
	}
	if d.TTL%time.Second != 0 || d.TTL > math.MaxInt32*time.Second {
		r.fail("dns.ttl", fmt.Errorf("%s is not a whole number of seconds that DNS allows", d.TTL))
	}
}

func (r *report) checkNodeIDIsLabel(id string) {
	if !isDNSLabel(id) {
		r.fail("dns.name", problem.New("{node_id} is %q, which is not one DNS label", id).WithRemedy("use only letters, digits and - in it"))
	}
}

func isDNSLabel(label string) bool {
	return len(label) <= maxDNSLabel && labelPattern.MatchString(label)
}

func isDNSName(name string) bool {
	name = strings.TrimSuffix(name, ".")
	for label := range strings.SplitSeq(name, ".") {
		if !isDNSLabel(label) {
			return false
		}
	}
	return len(name) <= maxDNSName
}
