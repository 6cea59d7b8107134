package sim

var snapshotActions = map[string]action{}

// snapshotStore holds the account's snapshots. Its zero value is ready for use.
type snapshotStore struct{}

func (s *snapshotStore) close() {}

// snapshotTags returns the tags of a snapshot, for the caller to read or change, or nil if there is none.
func (c *Cloud) snapshotTags(string) map[string]string { return nil }
