package main

func init() {
	// takeaway NAME detaches a volume behind the agent's back. replug NAME undoes unplug, without EC2's knowing.
	verbs["takeaway"] = func(s *stage, args []string) {
		v, thief := s.named(args[0]), s.cloud.Launch(nil)
		s.check(s.Unplug(v))
		s.check(s.cloud.Attach(v, thief, "/dev/sdf"))
		s.cloud.Terminate(thief)
	}
	verbs["replug"] = func(s *stage, args []string) { s.check(s.Plug(s.named(args[0]), "/dev/sdf")) }
	// retag NAME KEY adds a tag to a volume, and untag NAME KEY removes it.
	verbs["retag"] = func(s *stage, args []string) { s.cloud.With(func() { s.named(args[0]).Tags[args[1]] = "yes" }) }
	verbs["untag"] = func(s *stage, args []string) { s.cloud.With(func() { delete(s.named(args[0]).Tags, args[1]) }) }
}
