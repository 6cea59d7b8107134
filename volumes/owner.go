package volumes

import (
	"fmt"
	"os/user"
	"strconv"
)

// Owner is a user and a group, each a name, a number, or empty to leave it as it is.
type Owner struct{ User, Group string }

func (o Owner) String() string {
	if o.Group == "" {
		return o.User
	}
	return o.User + ":" + o.Group
}

// Lookup returns the ids as chown takes them, with -1 for a part that is empty.
func (o Owner) Lookup() (uid, gid int, err error) {
	userID, groupID := o.User, o.Group
	if isName(o.User) {
		found, err := user.Lookup(o.User)
		if err != nil {
			return -1, -1, fmt.Errorf("there is no user %s yet", o.User)
		}
		userID = found.Uid
	}
	if isName(o.Group) {
		found, err := user.LookupGroup(o.Group)
		if err != nil {
			return -1, -1, fmt.Errorf("there is no group %s yet", o.Group)
		}
		groupID = found.Gid
	}
	return numericID(userID), numericID(groupID), nil
}

func isName(part string) bool { return part != "" && numericID(part) < 0 }

func numericID(part string) int {
	id, err := strconv.ParseUint(part, 10, 32)
	if err != nil {
		return -1
	}
	return int(id)
}
