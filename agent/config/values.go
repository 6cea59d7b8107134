package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/problem"
	"nodeagent/volumes"
)

// setting reads a scalar for which "" means the default, as templates often render it.
func (d *decoder) setting(parse func(string) error) reader {
	return d.scalar(func(s string) error {
		if s == "" {
			return nil
		}
		return parse(s)
	})
}

func (d *decoder) text(into *string) reader {
	return d.setting(func(s string) error {
		*into = s
		return nil
	})
}

// command reads bash text. A template that reads it from a file may pass on that file's BOM and CRLF.
func (d *decoder) command(into *string) reader {
	return func(key string, node *yaml.Node) {
		// Without its !, a check would say the opposite.
		if d.startsWithBang(node) {
			d.fail(key, errDroppedTag)
			return
		}
		d.setting(func(s string) error {
			if strings.Contains(s, "\x00") {
				return errors.New("a command cannot hold a NUL")
			}
			if strings.TrimSpace(s) != "" {
				*into = strings.ReplaceAll(strings.TrimPrefix(s, "\uFEFF"), "\r\n", "\n")
			}
			return nil
		})(key, node)
	}
}

func (d *decoder) choice(set func(string), allowed ...string) reader {
	return d.setting(func(s string) error {
		if !slices.Contains(allowed, s) {
			return problem.New("%.40q is not supported", s).WithRemedy("use %s", strings.Join(allowed, " or "))
		}
		set(s)
		return nil
	})
}

func (d *decoder) boolean(into *bool) reader {
	return d.setting(func(s string) error {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			*into = true
		case "false", "no", "off":
			*into = false
		default:
			return fmt.Errorf("%.40q is neither true nor false", s)
		}
		return nil
	})
}

func (d *decoder) duration(into *time.Duration) reader {
	return d.setting(func(s string) error {
		length, err := time.ParseDuration(s)
		if err != nil || length <= 0 {
			return problem.New("%.40q is not a length of time", s).WithRemedy("give a positive number and a unit, such as 90s, 30m or 24h")
		}
		*into = length
		return nil
	})
}

func (d *decoder) number(into *int, most int) reader {
	return d.setting(func(s string) error {
		number, err := strconv.Atoi(s)
		if err != nil || number < 1 || number > most {
			return problem.New("%.40q is not a whole number from 1 to %d", s, most).WithRemedy("give one, or leave the key out")
		}
		*into = number
		return nil
	})
}

// mode reads octal. Most YAML tools read an unquoted 0400 as a number, and write it back as 256.
func (d *decoder) mode(set func(uint32)) reader {
	return func(key string, node *yaml.Node) {
		d.setting(func(s string) error {
			mode, err := strconv.ParseUint(strings.TrimPrefix(s, "0o"), 8, 12)
			decimal, decimalErr := strconv.ParseUint(s, 10, 12)
			mayBeDecimal := decimalErr == nil && s[0] != '0' && isUsualMode(decimal)
			const advice = `if a YAML tool has turned %04o into decimal, write "%04[1]o", in quotes`
			switch {
			case err != nil && mayBeDecimal:
				return problem.New("%s is not an octal mode", s).WithRemedy(advice, decimal)
			case err != nil:
				return fmt.Errorf("%.40q is not an octal mode such as \"0750\"", s)
			case mayBeDecimal && (!isUsualMode(mode) || decimal == 0o777):
				d.warn(key, problem.New("%s is read as the octal mode %04o, which is unusual", s, mode).WithRemedy(advice, decimal))
			}
			set(uint32(mode))
			return nil
		})(key, node)
	}
}

// isUsualMode holds if the owner can read, the group has no more than the owner, and others no more than the group.
func isUsualMode(mode uint64) bool {
	owner, group, others := mode>>6&7, mode>>3&7, mode&7
	return owner&4 != 0 && group&^owner == 0 && others&^group == 0
}

var (
	ownerPattern = regexp.MustCompile(`^([^\s:/{-][^\s:/{]*)?(?::([^\s:/{-][^\s:/{]*))?$`)
	// Old versions of chown took USER.GROUP, but a user's name may have a dot too.
	dottedOwner = regexp.MustCompile(`^([^.,:]*)[.,]([^:]*)$`)
)

func (d *decoder) owner(into *volumes.Owner) reader {
	return func(key string, node *yaml.Node) {
		d.setting(func(s string) error {
			parts := ownerPattern.FindStringSubmatch(s)
			if parts == nil {
				return fmt.Errorf("%.80q is not USER or USER:GROUP, in names or numbers", s)
			}
			*into = volumes.Owner{User: parts[1], Group: parts[2]}
			if dotted := dottedOwner.FindStringSubmatch(s); dotted != nil && !exists(*into) {
				meant := volumes.Owner{User: dotted[1], Group: dotted[2]}
				d.warn(key, problem.New("%q is read as the name of one user, and there is none", s).WithRemedy("for a user and a group, write %s", meant))
			}
			return nil
		})(key, node)
	}
}

func exists(owner volumes.Owner) bool {
	_, _, err := owner.Lookup()
	return err == nil
}

// timeOfDay takes no bare number: some YAML tools read an unquoted 13:30 in base 60, and write it back as 810.
func (d *decoder) timeOfDay(set func(time.Duration)) reader {
	return d.setting(func(s string) error {
		for _, layout := range []string{"15:04", time.TimeOnly} {
			if t, err := time.Parse(layout, s); err == nil {
				set(t.Sub(t.Truncate(24 * time.Hour)))
				return nil
			}
		}
		return problem.New("%.40q is not a time of day", s).WithRemedy(`give hours and minutes in UTC, in quotes, from "00:00" to "23:59"`)
	})
}
