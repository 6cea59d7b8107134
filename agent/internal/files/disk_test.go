package files

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
)

func TestOnlyADifferenceIsWritten(t *testing.T) {
	long := bytes.Repeat([]byte("0123456789"), 20_000)
	contents := [][]byte{nil, []byte("0"), long, append(bytes.Clone(long), 'x'), append(bytes.Clone(long[:150_000]), 'x')}
	path, want := filepath.Join(t.TempDir(), "file"), attributes{-1, -1, 0o600}
	p, err := openPlace(path, false)
	if err != nil {
		t.Fatal(err)
	}
	defer p.close()
	for i, before := range contents {
		for j, after := range contents {
			for _, source := range []io.Reader{bytes.NewReader(after), iotest.DataErrReader(bytes.NewReader(after))} {
				if err := os.WriteFile(path, before, 0o600); err != nil {
					t.Fatal(err)
				}
				written := false
				err := p.compare(want, source, func(content io.Reader) error {
					written = true
					return p.replace(want, content)
				})
				if got, _ := os.ReadFile(path); err != nil || written != (i != j) || !bytes.Equal(got, after) {
					t.Errorf("from %d to %d bytes it wrote: %t, and left %d: %v", len(before), len(after), written, len(got), err)
				}
			}
		}
	}
}
