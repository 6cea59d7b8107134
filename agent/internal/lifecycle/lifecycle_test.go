package lifecycle

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"nodeagent/agent/internal/cloud/cloudtest"
	"nodeagent/cmd/ec2sim/sim"
)

func launchOf(a cloudtest.Account) Action {
	return Action{Client: a.Clients.AutoScaling, Group: "db", Hook: "launch", Instance: a.Instance.ID, Wait: a.Wait}
}

func TestContinueIsCheckedBeforeEachAttempt(t *testing.T) {
	a := cloudtest.New(t)
	a.Faults["CompleteLifecycleAction"] = []sim.Fault{{Code: "Throttling"}}
	unfit, asked := errors.New("unfit"), 0
	err := launchOf(a).ContinueLaunch(t.Context(), func() error {
		asked++
		return []error{nil, unfit}[asked-1]
	})
	if !errors.Is(err, unfit) || a.Count("CompleteLifecycleAction") != 1 || len(a.Instance.Verdicts) > 0 {
		t.Errorf("it ended with %v, and the verdicts are %q", err, a.Instance.Verdicts)
	}
}

func TestTheStateTellsWhyThereIsNoAction(t *testing.T) {
	for state, want := range map[string]struct {
		err      string
		verdicts []string
	}{
		"Pending:Wait": {verdicts: []string{Continue}},
		"InService":    {},
		"Standby":      {},
		"Terminating":  {err: "too late"},
	} {
		t.Run(state, func(t *testing.T) {
			a := cloudtest.New(t)
			a.Instance.State = state
			err := launchOf(a).ContinueLaunch(t.Context(), func() error { return nil })
			if (err == nil) != (want.err == "") || err != nil && !strings.Contains(err.Error(), want.err) {
				t.Errorf("it ended with %v, want %q", err, want.err)
			}
			a.With(func() {
				if !slices.Equal(a.Instance.Verdicts, want.verdicts) {
					t.Errorf("the verdicts are %q", a.Instance.Verdicts)
				}
			})
		})
	}
}

func TestAFailedReadHidesNoSpotNotice(t *testing.T) {
	a := cloudtest.New(t)
	a.Instance.Spot, a.Instance.MetadataFaults = true, map[string][]int{"meta-data/spot/instance-action": {503}}
	if found, err := AwaitSpotNotice(t.Context(), a.Metadata, a.Wait); !found || err != nil {
		t.Errorf("found %t: %v", found, err)
	}
}
