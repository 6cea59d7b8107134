package sim

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const tokenTTLHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"

func (i *Instance) accessKey() string { return fmt.Sprintf("ASIA%s%d", i.ID[2:], i.KeySerial) }

func (c *Cloud) serveMetadata(w http.ResponseWriter, r *http.Request, instance *Instance) {
	token, status, body, silent := "token-"+instance.ID, http.StatusOK, "", false
	path := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/latest/"), "/")
	c.With(func() {
		switch planned, faulty := instance.nextMetadataFault(path); {
		case faulty:
			status, body = planned, http.StatusText(planned)
		case r.Method == http.MethodPut:
			w.Header().Set(tokenTTLHeader, r.Header.Get(tokenTTLHeader))
			body, silent = token, instance.BeyondHopLimit
		case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
			instance.Tokenless++
			status = http.StatusUnauthorized
		default:
			var found bool
			if body, found = instance.metadata()[path]; !found {
				status, body = http.StatusNotFound, "<html><h1>404 - Not Found</h1></html>"
			}
		}
	})
	if status == 0 {
		panic(http.ErrAbortHandler)
	}
	if silent {
		<-r.Context().Done()
		return
	}
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func (i *Instance) nextMetadataFault(path string) (status int, found bool) {
	for _, key := range []string{path, "any"} {
		if queue := i.MetadataFaults[key]; len(queue) > 0 {
			i.MetadataFaults[key] = queue[1:]
			return queue[0], true
		}
	}
	return 0, false
}

func (i *Instance) ipv6Only() bool { return strings.Contains(i.IP, ":") }

func (i *Instance) metadata() map[string]string {
	addressPath, privateIP := "meta-data/local-ipv4", strconv.Quote(i.IP)
	if i.ipv6Only() {
		addressPath, privateIP = "meta-data/ipv6", "null"
	}
	items := map[string]string{
		"dynamic/instance-identity/document": fmt.Sprintf(`{"instanceId":%q,"region":%q,"availabilityZone":%q,"privateIp":%s,"accountId":%q,"instanceType":%q}`,
			i.ID, Region, i.Zone, privateIP, account, i.Type),
		"meta-data/instance-id":                 i.ID,
		"meta-data/instance-type":               i.Type,
		addressPath:                             i.IP,
		"meta-data/placement/region":            Region,
		"meta-data/placement/availability-zone": i.Zone,
	}
	if !i.NoCredentials {
		items["meta-data/iam/security-credentials"] = "node"
		items["meta-data/iam/security-credentials/node"] = fmt.Sprintf(
			`{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"role-secret","Token":"role-token","Expiration":%q}`,
			i.accessKey(), time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339))
	}
	if !i.TagsOff {
		tags := map[string]string{}
		maps.Copy(tags, i.Tags)
		maps.Copy(tags, i.StaleTags)
		items["meta-data/tags/instance"] = strings.Join(slices.Sorted(maps.Keys(tags)), "\n")
		for key, value := range tags {
			items["meta-data/tags/instance/"+key] = value
		}
	}
	if i.Target != "" {
		items["meta-data/autoscaling/target-lifecycle-state"] = i.Target
	}
	if i.Spot {
		items["meta-data/spot/instance-action"] = fmt.Sprintf(`{"action":"terminate","time":%q}`, time.Now().Add(2*time.Minute).UTC().Format(time.RFC3339))
	}
	return items
}
