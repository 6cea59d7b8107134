package filesystem

import (
	"slices"
	"testing"
)

func TestMkfsArguments(t *testing.T) {
	for _, c := range [][2][]string{
		{{"-i size=512"}, {"-i", "size=512"}},
		{{"-K -i  size=512 -L my label"}, {"-K", "-i", "size=512", "-L", "my label"}},
		{{"-i", "size=512"}, {"-i", "size=512"}},
		{{"-L", "my label"}, {"-L", "my label"}},
		{{"-L", "-a b"}, {"-L", "-a b"}},
		{{"-Lmy label"}, {"-Lmy label"}},
	} {
		if got := MkfsArguments(c[0]); !slices.Equal(got, c[1]) {
			t.Errorf("%q became %q, want %q", c[0], got, c[1])
		}
	}
}

func TestReachedFollowsTheTreeAndNotTheOrder(t *testing.T) {
	table := Table{
		{ID: 2, Parent: 1, Point: "/mnt/data"},
		{ID: 3, Parent: 1, Point: "/mnt"},
		{ID: 5, Parent: 4, Point: "/srv"},
		{ID: 4, Parent: 1, Point: "/srv"},
		{ID: 6, Parent: 4, Point: "/srv/covered"},
		{ID: 7, Parent: 5, Point: "/srv/log"},
		{ID: 8, Parent: 1, Point: "/"},
		{ID: 1, Parent: 99, Point: "/"},
	}
	for path, want := range map[string]int{"/mnt/data": 3, "/srv": 5, "/srv/covered": 5, "/srv/log/x": 7, "/srv/logs": 5, "/etc": 1} {
		if got := table.Reached(path).ID; got != want {
			t.Errorf("%s reaches mount %d, want %d", path, got, want)
		}
	}
}
