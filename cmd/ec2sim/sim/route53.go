package sim

import (
	"encoding/xml"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"time"
)

const route53Version = "2013-04-01/"

var route53Actions = map[string]action{
	"ChangeResourceRecordSets": {(*Cloud).changeRecords, (*Cloud).namedZone},
	"GetChange":                {(*Cloud).getChange, (*Cloud).namedChange},
}

// Record is an A or AAAA record with one value.
type Record struct {
	ZoneID, Type, Value string
	// TTL is in seconds.
	TTL int
}

type recordChange struct {
	Action string
	Name   string `xml:"ResourceRecordSet>Name"`
	Type   string `xml:"ResourceRecordSet>Type"`
	TTL    int    `xml:"ResourceRecordSet>TTL"`
	Value  string `xml:"ResourceRecordSet>ResourceRecords>ResourceRecord>Value"`
}

func normalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func (r request) recordChanges() (zoneID string, changes []recordChange) {
	var batch struct {
		Changes []recordChange `xml:"ChangeBatch>Changes>Change"`
	}
	_ = xml.Unmarshal(r.body, &batch) // a bad request has no changes, and is refused for that
	zoneID, _, _ = strings.Cut(strings.TrimPrefix(r.path, route53Version+"hostedzone/"), "/")
	return zoneID, batch.Changes
}

func (c *Cloud) namedZone(r request) []resource {
	zoneID, changes := r.recordChanges()
	keys := map[string][]string{}
	for _, change := range changes {
		for key, value := range map[string]string{"NormalizedRecordNames": normalName(change.Name), "RecordTypes": change.Type, "Actions": change.Action} {
			key = "route53:ChangeResourceRecordSets" + key
			keys[key] = append(keys[key], value)
		}
	}
	return []resource{{arn: "arn:aws:route53:::hostedzone/" + zoneID, keys: keys}}
}

func (c *Cloud) changeRecords(r request) (any, *Fault) {
	zoneID, changes := r.recordChanges()
	domain, known := c.HostedZones[zoneID]
	if !known && len(c.HostedZones) > 0 {
		return nil, &Fault{Code: "NoSuchHostedZone", Message: "No hosted zone found with ID: " + zoneID, Status: http.StatusNotFound}
	}
	if len(changes) != 1 || changes[0].Action != "UPSERT" {
		return nil, fault("InvalidInput", "ec2sim simulates only a batch of one UPSERT.")
	}
	change := changes[0]
	name := normalName(change.Name)
	if known && !strings.HasSuffix("."+name, "."+domain) {
		return nil, fault("InvalidChangeBatch", "[RRSet with DNS name %s. is not permitted in zone %s.]", name, domain)
	}
	if address, err := netip.ParseAddr(change.Value); err != nil || change.Type != recordType(address) {
		return nil, fault("InvalidChangeBatch", "[Invalid Resource Record: '%s' is no value for the type %s]", change.Value, change.Type)
	}
	c.Records[name] = Record{zoneID, change.Type, change.Value, change.TTL}
	return changeInfo{"/change/C1", "PENDING", time.Now().UTC()}, nil
}

func recordType(address netip.Addr) string {
	if address.Is4() {
		return "A"
	}
	return "AAAA"
}

type changeInfo struct {
	ID          string    `xml:"ChangeInfo>Id"`
	Status      string    `xml:"ChangeInfo>Status"`
	SubmittedAt time.Time `xml:"ChangeInfo>SubmittedAt"`
}

func (c *Cloud) namedChange(r request) []resource {
	return []resource{{arn: "arn:aws:route53:::change/" + path.Base(r.path)}}
}

func (c *Cloud) getChange(r request) (any, *Fault) {
	return changeInfo{"/change/" + path.Base(r.path), "INSYNC", time.Now().UTC()}, nil
}
