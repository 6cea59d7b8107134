package config

import (
	"regexp"
	"strings"
	"time"
)

const maxDNSName = 253

var (
	zonePattern  = regexp.MustCompile(`^[A-Z0-9]{1,32}$`)
	labelPattern = regexp.MustCompile(`^\w([\w-]{0,61}\w)?$`)
)

func (c *Config) checkDNS() error {
	d := &c.DNS
	d.ZoneID = strings.TrimPrefix(d.ZoneID, "/hostedzone/") // as the AWS CLI prints it
	switch {
	case d.ZoneID == "" && d.Name == "":
		return nil
	case !zonePattern.MatchString(d.ZoneID):
		return c.errorAt("dns.zone_id", "%q is not the id of a hosted zone, such as Z0123456789", d.ZoneID)
	case !isDNSName(Substitute(d.Name, func(string) string { return "x" })):
		return c.errorAt("dns.name", "%q is not a DNS name", d.Name)
	case d.TTL%time.Second != 0:
		return c.errorAt("dns.ttl", "%s is not a whole number of seconds", d.TTL)
	}
	return nil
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
