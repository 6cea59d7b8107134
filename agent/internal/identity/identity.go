// Package identity learns which instance this is, and its tags.
package identity

import (
	"context"
	"errors"
	"strings"
	"time"

	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/poll"
)

// metadataPace is far below the metadata service's limits.
const metadataPace = 250 * time.Millisecond

// Document is what the metadata service says about this machine.
type Document struct{ InstanceID, InstanceType, Region, Zone, IP string }

// IPv6Only reports whether the instance has no IPv4 address.
func (d Document) IPv6Only() bool { return strings.Contains(d.IP, ":") }

// Discover waits for the metadata service.
func Discover(ctx context.Context, metadata *cloud.Metadata, wait poll.Waiter) (found Document, err error) {
	err = wait.Until(ctx, poll.Every(metadataPace), func() error {
		document, err := metadata.Document(ctx)
		found = Document{document.InstanceID, document.InstanceType, document.Region, document.AvailabilityZone, document.PrivateIP}
		if err == nil && found.IP == "" {
			found.IP, _, err = metadata.Get(ctx, "ipv6")
			found.IP = strings.TrimSpace(found.IP)
		}
		if err == nil && (found.InstanceID == "" || found.Region == "" || found.Zone == "") {
			err = errors.New("the identity document is incomplete")
		}
		if err != nil {
			return poll.Pending("the metadata service (%v)", err)
		}
		return nil
	})
	return found, err
}
