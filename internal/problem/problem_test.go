package problem

import (
	"errors"
	"fmt"
	"testing"
)

func TestPartsDoNotDependOnSemicolons(t *testing.T) {
	busy := New("held by a; b").WithRemedy("stop a; then b")
	for _, c := range []struct {
		err           error
		cause, remedy string
	}{
		{errors.New("one; two"), "one; two", ""},
		{busy, "held by a; b", "stop a; then b"},
		{fmt.Errorf("volume x: %w (twice)", busy), "volume x: held by a; b (twice)", "stop a; then b"},
		{errors.Join(busy, busy), "held by a; b\nheld by a; b", "stop a; then b"},
		{Refused("%w", busy).WithRemedy("wait"), "refused: held by a; b", "stop a; then b; wait"},
	} {
		if cause, remedy := Parts(c.err); cause != c.cause || remedy != c.remedy {
			t.Errorf("%q has the cause %q and the remedy %q, want %q and %q", c.err, cause, remedy, c.cause, c.remedy)
		}
	}
}
