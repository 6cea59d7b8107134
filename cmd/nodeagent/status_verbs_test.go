package main

import (
	"regexp"
	"slices"
	"strings"
)

func init() {
	// handover VALUE sets the tag as roll does, and `handover none` removes it.
	verbs["handover"] = func(s *stage, args []string) {
		s.cloud.With(func() {
			if s.Tags["nodeagent:handover"] = args[0]; args[0] == "none" {
				delete(s.Tags, "nodeagent:handover")
			}
		})
	}
	// record-events starts afresh. `events REGEXP` asserts on a line for each status, less its time, and each verdict.
	verbs["record-events"] = (*stage).recordEvents
	verbs["events"] = func(s *stage, args []string) {
		var lines string
		s.cloud.With(func() { lines = strings.Join(s.events, "\n") + "\n" })
		if !regexp.MustCompile(args[0]).MatchString(lines) {
			s.fatalf("the events do not match %s:\n%s", args[0], lines)
		}
	}
	// more ACTION COUNT waits for that many further calls.
	verbs["more"] = func(s *stage, args []string) {
		want := s.cloud.Count(args[0]) + s.number(args[1])
		s.until("more of "+args[0], func() bool { return s.cloud.Count(args[0]) >= want })
	}
}

func (s *stage) recordEvents([]string) {
	s.cloud.With(func() {
		s.events = nil
		s.cloud.Intercept = func(action string, done bool) bool {
			s.cloud.With(func() {
				status := strings.Fields(s.Tags["nodeagent:status"])
				if done && action == "CreateTags" && len(status) > 1 {
					s.events = append(s.events, strings.Join(slices.Delete(status, 1, 2), " "))
				} else if !done && action == "CompleteLifecycleAction" {
					s.events = append(s.events, "verdict")
				}
			})
			return false
		}
	})
}
