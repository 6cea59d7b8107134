package packaging

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// recipe gives the commands that `make TARGET` runs on a computer where nothing has been made yet.
func recipe(t *testing.T, target string) []string {
	t.Helper()
	cmd := exec.Command("make", "-C", "..", "--dry-run", "--always-make", "--no-print-directory", target)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "TESTFLAGS=")
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("make %s: %v", target, err)
	}
	return strings.Split(string(output), "\n")
}

func needed(command string) []string {
	if programs, ok := strings.CutPrefix(command, "packaging/need-tools "); ok {
		return strings.Fields(programs)
	}
	return nil
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// A computer that has the programs already hides a wrong order, and a program that has no package.
func TestTargetsInstallFirst(t *testing.T) {
	table := read(t, "need-tools")
	targets := regexp.MustCompile(`(?m)^([a-z-]+):.*## `).FindAllStringSubmatch(read(t, "../Makefile"), -1)
	if len(targets) == 0 {
		t.Fatal("found no targets")
	}
	for _, match := range targets {
		target, hasSimulatorTools := match[1], false
		for _, command := range recipe(t, target) {
			for _, program := range needed(command) {
				hasSimulatorTools = hasSimulatorTools || program == "mkfs.xfs"
				if !strings.Contains(table, "\n"+program+" ") {
					t.Errorf("make %s needs %s, for which need-tools knows no package", target, program)
				}
			}
			if simulates := strings.Contains(command, "NODEAGENT_BINARY") || strings.Contains(command, "bin/ec2sim "); simulates && !hasSimulatorTools {
				t.Errorf("make %s runs this before it installs the simulator's programs: %s", target, command)
			}
		}
	}
}

func TestMakeTestInstallsEverythingBeforeItsFirstTest(t *testing.T) {
	commands := recipe(t, "test")
	first := slices.IndexFunc(commands, func(command string) bool { return strings.Contains(command, "go test") })
	var installed []string
	for i, command := range commands {
		for _, program := range needed(command) {
			if i > first && !slices.Contains(installed, program) {
				t.Errorf("%s is installed only after the first tests have run", program)
			}
			installed = append(installed, program)
		}
	}
	if !slices.Contains(installed, "promtool") {
		t.Errorf("promtool is not among %v", installed)
	}
}

func TestCIRunsTheCommandOfTheREADME(t *testing.T) {
	script := read(t, "../.ci/run")
	if !strings.Contains(read(t, "../README.md"), "\nmake test ") || !strings.Contains(script, "{ make test; }") || strings.Contains(script, "--assume-old") {
		t.Error(".ci/run must call `make test` as the README does, and leave out no prerequisite")
	}
}
