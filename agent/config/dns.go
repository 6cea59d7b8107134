package config

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

const maxDNSName = 253

var (
	zonePattern  = regexp.MustCompile(`^[A-Z0-9]{1,32}$`)
	labelPattern = regexp.MustCompile(`^\w([\w-]{0,61}\w)?$`)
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
	if !isDNSName(withSampleValues(d.Name)) {
		r.fail("dns.name", fmt.Errorf("%q is not a DNS name, such as db-{node_id}.example.internal", d.Name))
	}
	if d.TTL%time.Second != 0 || d.TTL > math.MaxInt32*time.Second {
		r.fail("dns.ttl", fmt.Errorf("%s is not a whole number of seconds that DNS allows", d.TTL))
	}
}

func isDNSName(name string) bool {
	name = strings.TrimSuffix(name, ".")
	for label := range strings.SplitSeq(name, ".") {
		if !labelPattern.MatchString(label) {
			return false
		}
	}
	return len(name) <= maxDNSName
}
