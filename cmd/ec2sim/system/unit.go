package system

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const localUnits, generatedUnits = "/etc/systemd/system/", "/run/systemd/generator/"

// unitDirs are in order of precedence.
var unitDirs = []string{localUnits, "/run/systemd/system/", generatedUnits, "/usr/local/lib/systemd/system/", "/lib/systemd/system/", "/usr/lib/systemd/system/"}

// A unit is a service's file and its drop-ins. The settings that matter here are in one section each.
type unit struct {
	name     string
	settings map[string][]string
	// wanted are the services that are linked in its .wants directories.
	wanted []string
}

func unitName(name string) string {
	if slices.Contains([]string{".service", ".timer", ".socket", ".mount", ".target", ".path"}, filepath.Ext(name)) {
		return name
	}
	return name + ".service"
}

// readUnit runs inside the machine.
func readUnit(name string) (unit, error) {
	prefix, instance, _ := strings.Cut(strings.TrimSuffix(name, ".service"), "@")
	var mains, wanted []string
	dropIns := map[string]string{}
	for _, file := range []string{name, strings.Replace(name, "@"+instance, "@", 1)} {
		for _, dir := range unitDirs {
			if _, err := os.Stat(dir + file); err == nil {
				mains = append(mains, dir+file)
			}
			links, _ := filepath.Glob(dir + file + ".wants/*.service") // a name that is no pattern has none
			for _, path := range links {
				wanted = append(wanted, filepath.Base(path))
			}
			found, _ := filepath.Glob(dir + file + ".d/*.conf")
			for _, path := range found {
				dropIns[filepath.Base(path)] = cmp.Or(dropIns[filepath.Base(path)], path)
			}
		}
	}
	if len(mains) == 0 {
		return unit{}, fmt.Errorf("unit %s not found", name)
	}
	if target, _ := os.Readlink(mains[0]); target == os.DevNull {
		return unit{}, fmt.Errorf("unit %s is masked", name)
	}
	paths := []string{mains[0]}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[base])
	}
	host, _ := os.Hostname() // it is set at boot
	specifiers := strings.NewReplacer("%%", "%", "%n", name, "%N", strings.TrimSuffix(name, ".service"), "%p", prefix,
		"%i", instance, "%I", strings.ReplaceAll(instance, "-", "/"), "%H", host, "%t", "/run")
	u := unit{name, map[string][]string{}, wanted}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return unit{}, err
		}
		for _, a := range assignments(specifiers.Replace(string(text))) {
			if u.settings[a.key] = append(u.settings[a.key], a.value); a.value == "" {
				delete(u.settings, a.key)
			}
		}
	}
	return u, nil
}

type assignment struct{ key, value string }

var assignmentPattern = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=(.*)$`)

func assignments(text string) (all []assignment) {
	for _, match := range assignmentPattern.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", " "), -1) {
		all = append(all, assignment{match[1], strings.TrimSpace(match[2])})
	}
	return all
}

// setting returns the value that was given last.
func (u unit) setting(key string) string {
	if values := u.settings[key]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (u unit) list(key string) []string { return words(strings.Join(u.settings[key], " ")) }

func (u unit) enabled(key string) bool {
	return slices.Contains([]string{"1", "yes", "true", "on"}, u.setting(key))
}

// environment runs inside the machine.
func (u unit) environment() (map[string]string, error) {
	env := map[string]string{}
	for _, word := range u.list("Environment") {
		key, value, _ := strings.Cut(word, "=")
		env[key] = value
	}
	for _, setting := range u.settings["EnvironmentFile"] {
		path, optional := strings.CutPrefix(setting, "-")
		text, err := os.ReadFile(path)
		if err != nil && !optional {
			return nil, err
		}
		for _, a := range assignments(string(text)) {
			env[a.key] = strings.Join(words(a.value), " ")
		}
	}
	return env, nil
}

var (
	wordPattern     = regexp.MustCompile(`(?:\\.|"(?:\\.|[^"])*"|'[^']*'|\S)+`)
	quotedPattern   = regexp.MustCompile(`\\(.)|"((?:\\.|[^"])*)"|'([^']*)'`)
	variablePattern = regexp.MustCompile(`\$\$|\$\{\w+\}`)
)

// words splits at spaces that are outside quotes, and removes the quotes.
func words(line string) (all []string) {
	for _, word := range wordPattern.FindAllString(line, -1) {
		all = append(all, strings.ReplaceAll(quotedPattern.ReplaceAllString(word, "$1$2$3"), `\"`, `"`))
	}
	return all
}

// arguments expands a command line as systemd does: $NAME alone makes words, and ${NAME} is part of one.
func arguments(line string, env map[string]string) (args []string) {
	for _, word := range words(line) {
		if name, found := strings.CutPrefix(word, "$"); found && !strings.ContainsAny(name, "{$ ") {
			args = append(args, words(env[name])...)
			continue
		}
		args = append(args, variablePattern.ReplaceAllStringFunc(word, func(variable string) string {
			if variable == "$$" {
				return "$"
			}
			return env[strings.Trim(variable, "${}")]
		}))
	}
	return args
}
