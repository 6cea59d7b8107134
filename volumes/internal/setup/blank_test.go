package setup

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/probe"
)

const (
	mib        = 1 << 20
	gib        = 1 << 30
	mostDamage = 64 * mib
)

// Pass -rapid.seed and -rapid.checks to go further.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type fataler interface{ Fatal(args ...any) }

func must[T any](value T, err error) func(fataler) T {
	return func(t fataler) T {
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func noise(seed uint64) *rand.ChaCha8 {
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	return rand.NewChaCha8(key)
}

// An encryptedImage reads as an encrypted volume does: noise wherever nothing was written.
type encryptedImage struct {
	*os.File
	seed uint64
}

func (e encryptedImage) ReadAt(p []byte, offset int64) (int, error) {
	n, err := e.File.ReadAt(p, offset)
	for at := int64(0); at < int64(n); at += 4096 {
		if data, err := unix.Seek(int(e.Fd()), offset+at, unix.SEEK_DATA); err != nil || data != offset+at {
			_, _ = noise(e.seed + uint64(offset+at)).Read(p[at : at+4096])
		}
	}
	return n, err
}

// wouldFormat asks the real blkid, sampler and format table.
func wouldFormat(t *rapid.T, image *os.File, encrypted bool, seed uint64) bool {
	var device io.ReaderAt = image
	if encrypted {
		device = encryptedImage{image, seed}
	}
	size := must(image.Stat())(t).Size()
	verdict, _ := judge(Spec{}, observation{
		disk:       &blockdev.Disk{Device: blockdev.Device{Path: image.Name(), Size: size}},
		provenance: Provenance{Encrypted: encrypted},
		signature:  must(probe.Identify(t.Context(), image.Name()))(t),
		sample:     new(must(probe.Take(device, size))(t)),
	})
	return verdict.blankBecause != ""
}

// filesystems returns images that hold files of noise, as compressed or encrypted data is.
func filesystems(t *testing.T) (images []string) {
	dir, content := t.TempDir(), t.TempDir()
	proto := "-\n0 0\nd--755 0 0\n"
	for i, size := range []int64{100, 70_000, 3 * mib} {
		file := must(os.Create(filepath.Join(content, fmt.Sprint("file", i))))(t)
		must(io.CopyN(file, noise(uint64(i)), size))(t)
		file.Close()
		proto += fmt.Sprintf("file%d ---644 0 0 %s\n", i, file.Name())
	}
	must(0, os.WriteFile(dir+"/proto", []byte(proto+"$\n"), 0o600))(t)
	ext4, xfs := "mkfs.ext4 -q -E nodiscard,lazy_itable_init,lazy_journal_init -d "+content, "mkfs.xfs -q -K -p "+dir+"/proto"
	for i, recipe := range []struct {
		mkfs          string
		made, grownTo int64
	}{
		{ext4, 1, 1}, {ext4, 50, 50}, {ext4, 1, 700}, {ext4 + " -b 1024", 2, 2},
		{xfs, 1, 1}, {xfs, 37, 37}, {xfs, 3, 700}, {xfs + " -d su=64k,sw=4", 10, 10},
		// As newer releases lay it out on 48 CPUs.
		{xfs + fmt.Sprintf(" -d agsize=%db", 200*gib/4096/48), 200, 200},
	} {
		path := fmt.Sprintf("%s/%d", dir, i)
		script := fmt.Sprintf("truncate -s %dG %s && %s %[2]s && truncate -s %[4]dG %[2]s", recipe.made, path, recipe.mkfs, recipe.grownTo)
		if output, err := exec.Command("sh", "-c", script).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
		images = append(images, path)
	}
	return images
}

func TestADamagedFilesystemIsNeverBlank(t *testing.T) {
	t.Parallel()
	images, scratch := filesystems(t), filepath.Join(t.TempDir(), "damaged")
	rapid.Check(t, func(t *rapid.T) {
		source := images[rapid.IntRange(0, len(images)-1).Draw(t, "image")]
		// Each order of magnitude gets its share, the largest first.
		most := int64(mostDamage) >> rapid.IntRange(0, 26).Draw(t, "halvings")
		length := most - rapid.Int64Range(0, most/2).Draw(t, "shortfall")
		seed, encrypted := rapid.Uint64().Draw(t, "seed"), rapid.Bool().Draw(t, "encrypted")

		if output, err := exec.Command("cp", "--remove-destination", "--sparse=always", source, scratch).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		image := must(os.OpenFile(scratch, os.O_RDWR, 0))(t)
		defer image.Close()
		if rapid.Bool().Draw(t, "zeroed") {
			must(image.Write(make([]byte, length)))(t)
		} else {
			must(io.CopyN(image, noise(seed), length))(t)
		}
		if wouldFormat(t, image, encrypted, seed) {
			t.Fatalf("it would be formatted with %d bytes damaged", length)
		}
	})
}

func TestANewVolumeIsAlwaysBlank(t *testing.T) {
	t.Parallel()
	scratch := filepath.Join(t.TempDir(), "new")
	rapid.Check(t, func(t *rapid.T) {
		size, seed := rapid.Int64Range(1, 2048).Draw(t, "GiB")*gib, rapid.Uint64().Draw(t, "seed")
		image := must(os.Create(scratch))(t)
		defer os.Remove(scratch)
		defer image.Close()
		must(0, image.Truncate(size))(t)
		encrypted := rapid.Bool().Draw(t, "encrypted")
		if encrypted {
			// blkid reads the file itself, at both ends.
			source := noise(seed)
			must(io.CopyN(image, source, 5*mib))(t)
			must(io.CopyN(io.NewOffsetWriter(image, size-2*mib), source, 2*mib))(t)
		}
		if !wouldFormat(t, image, encrypted, seed) {
			t.Fatal("it would not be formatted")
		}
	})
}
