package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"nodeagent/cmd/ec2sim/simtest"
)

const (
	demoConfig       = "../../packaging/examples/demo/config.yaml"
	productionConfig = "testdata/production/config.yaml"
)

// TestMain lets the test binary stand in for ec2sim.
func TestMain(m *testing.M) {
	if os.Getenv("BE_EC2SIM") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// ec2sim requires an exit code, and output that matches each pattern.
func ec2sim(t *testing.T, input string, args []string, code int, patterns ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"--agent", simtest.Agent(), "--latency=0", "--attach-delay=20ms"}, args...)...)
	cmd.Env, cmd.Stdin = append(os.Environ(), "BE_EC2SIM=1"), strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%v, want exit %d:\n%s", err, code, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).Match(output) {
			t.Errorf("no match of %q in:\n%s", pattern, output)
		}
	}
}

func TestProductionHooksRun(t *testing.T) {
	t.Parallel()
	swappiness := func() string {
		value, err := os.ReadFile("/proc/sys/vm/swappiness")
		simtest.Fatalf(t.Fatalf).Check(err)
		return string(value)
	}
	before := swappiness()
	ec2sim(t, "", []string{"--replace", "--then", "cat /etc/db/token; wc -c </etc/db/password; findmnt -no FSTYPE /scratch", productionConfig},
		0, `(?s)sent CONTINUE.*sent CONTINUE`, `^from the folder\n26\nxfs$`)
	if after := swappiness(); after != before {
		t.Errorf("a hook changed this computer's swappiness from %s to %s", before, after)
	}
}

func TestStandIns(t *testing.T) {
	t.Parallel()
	ec2sim(t, "", []string{"--nodes=1", "--share", "/testdata=testdata", "--then", "sim run 00 bash -x /testdata/stand-ins.sh", demoConfig}, 0, `^all is well$`)
}

func TestClusterReachesItsNodesByName(t *testing.T) {
	t.Parallel()
	const shell = `
address() { sim run 00 getent ahostsv4 db-$1.example.internal | awk '{print "db-'$1' is", $1; exit}'; }
address 01
sim kill 01; sim wait
address 01
sim image; nodeagent nodes --cluster production
sim kill 07 || echo "refused with $?"
sim image --broken; sim kill 01; sim wait`
	ec2sim(t, shell, []string{"--nodes=2", productionConfig}, 1,
		`^db-01 is 10.0.100.[12]\nkilled i-\w+\ndb-01 is 10.0.100.3$`, `^production-01 .* 10.0.100.3 +InService .* no `,
		`no running node is called 07.*\nrefused with 1`, `in production-01 failed to launch`)
}

func TestWaitReportsAFailureUntilItIsOver(t *testing.T) {
	t.Parallel()
	const shell = `
sim image --dies || echo "refused with $?"
sim image --bad-configure; sim kill 00; sim wait || echo "first wait: $?"
sim run 00 "sed -i /typo/d /etc/nodeagent/hooks.sh; nodeagent run"; sim wait; echo "second wait: $?"`
	ec2sim(t, shell, []string{"--nodes=1", demoConfig}, 0,
		`no drain_cluster_node.*\nrefused with 1`, `(?s)in demo-00 failed to launch.*this release has a typo.*first wait: 1`, `^second wait: 0`)
}

func TestBadFlags(t *testing.T) {
	t.Parallel()
	for flags, message := range map[string]string{
		"--nodes=21":          "from 1 to 20",
		"--nodes=2 --replace": "for a single instance",
		"--workstation=x":     "add --nodes",
		"--ip=00=192.0.2.1":   "not an address in 10.0.0.0/8",
	} {
		ec2sim(t, "", append(strings.Fields(flags), demoConfig), 2, message)
	}
}
