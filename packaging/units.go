// Package packaging holds what nodeagent is deployed with: units, userdata, Terraform and examples.
package packaging

import _ "embed"

var (
	//go:embed systemd/nodeagent-volumes.service
	volumesUnit []byte
	//go:embed systemd/nodeagent.service
	runUnit []byte
	//go:embed systemd/nodeagent-watch.service
	watchUnit []byte
)

// Units returns the systemd units by name. They are the files that the packages carry.
func Units() map[string][]byte {
	return map[string][]byte{"nodeagent-volumes.service": volumesUnit, "nodeagent.service": runUnit, "nodeagent-watch.service": watchUnit}
}
