package probe

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"nodeagent/internal/problem"
)

const (
	mib       = 1 << 20
	blockSize = 4096
	// noiseLimit is four times what a byte value averages in a random block; chance reaches it in
	// fewer than one block in 10^15.
	noiseLimit = 64
	// minPadding is less than even one sector of a filesystem's headers has.
	minPadding = 128
	// readers hides the millisecond that each EBS read takes.
	readers = 8
)

// Sample sums up the places where a filesystem leaves traces, even after its head is destroyed.
type Sample struct {
	// Zeros and Noise each hold for the whole sample, or not at all.
	Zeros, Noise bool
	// SomeNoise and SomeData each hold for some block. Data is neither noise nor what mkfs writes,
	// which is padded with 0x00 or 0xff.
	SomeNoise, SomeData bool
	Superblocks         []Superblock
}

type extent struct{ offset, length int64 }

// TakeFrom samples the device at a path.
func TakeFrom(path string, size int64) (Sample, error) {
	node, err := os.Open(path)
	if err != nil {
		return Sample{}, err
	}
	defer node.Close()
	sample, err := Take(node, size)
	if err != nil {
		return sample, problem.New("%s cannot be read, so nothing was written to it: %w", path, err).WithRemedy("look at its status checks in EC2")
	}
	return sample, nil
}

// Take reads the sample. Any short or failed read is an error.
func Take(device io.ReaderAt, size int64) (Sample, error) {
	var (
		sample = Sample{Zeros: true, Noise: true}
		mu     sync.Mutex
		group  errgroup.Group
	)
	group.SetLimit(readers)
	for _, e := range extents(size) {
		group.Go(func() error {
			data := make([]byte, e.length)
			if _, err := device.ReadAt(data, e.offset); err != nil {
				return fmt.Errorf("read %d bytes at byte %d: %w", e.length, e.offset, err)
			}
			mu.Lock()
			defer mu.Unlock()
			sample.add(data, e.offset)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Sample{}, err
	}
	return sample, nil
}

func (s *Sample) add(data []byte, offset int64) {
	for block := range slices.Chunk(data, blockSize) {
		if bytes.Count(block, []byte{0}) == len(block) { // far quicker than counting each value
			s.Noise = false
			continue
		}
		var counts [256]int
		for _, b := range block {
			counts[b]++
		}
		noise := slices.Max(counts[:]) < noiseLimit
		s.Zeros, s.Noise, s.SomeNoise = false, s.Noise && noise, s.SomeNoise || noise
		s.SomeData = s.SomeData || !noise && counts[0]+counts[0xff] < minPadding || isUsedJournal(block)
	}
	for at := 0; at+superblockSize <= len(data); at += superblockSize {
		if superblock, ok := parseSuperblock(data[at:], offset+int64(at)); ok {
			s.Superblocks = append(s.Superblocks, superblock)
		}
	}
}

func extents(size int64) []extent {
	const head, tail, piece = 4 * mib, mib, 256 << 10
	var all []extent
	for at := int64(0); at < min(head, size); at += piece {
		all = append(all, extent{at, min(piece, size-at)})
	}
	if size > head {
		all = append(all, extent{size - tail, tail})
	}
	offsets := slices.Concat(extBackups(size), xfsHeaders(size), spread(size))
	for i := range offsets {
		offsets[i] -= offsets[i] % blockSize
	}
	slices.Sort(offsets)
	for _, at := range slices.Compact(offsets) {
		if at >= head && at+blockSize <= size-tail {
			all = append(all, extent{at, blockSize})
		}
	}
	return all
}

// extBackups are at the start of groups 1, 3^n, 5^n and 7^n, on the disk or in a partition at 1 MiB.
func extBackups(size int64) []int64 {
	var offsets []int64
	for _, block := range []int64{1024, 2048, 4096} {
		groupSize := 8 * block * block
		for _, base := range []int64{3, 5, 7} {
			for group := int64(1); group*groupSize < size; group *= base {
				offsets = append(offsets, group*groupSize, group*groupSize+mib)
			}
		}
	}
	return offsets
}

// xfsHeaders start each allocation group, and the log follows the middle one. mkfs.xfs picks the
// number of groups from the size, the stripe geometry or the CPU count, so try each likely number.
func xfsHeaders(size int64) []int64 {
	var offsets []int64
	for groups := int64(2); groups <= 192; groups++ {
		if groups > 64 && groups%32 != 0 {
			continue
		}
		// A group is rounded up or down: to a block, or with stripes to a stripe unit.
		largestUnit := int64(blockSize)
		if groups&(groups-1) == 0 {
			largestUnit = mib
		}
		for unit := int64(blockSize); unit <= largestUnit; unit *= 2 {
			roundedUp := (size/groups + unit - 1) / unit * unit
			offsets = append(offsets, roundedUp, roundedUp-unit)
		}
		middle := groups / 2 * ((size/groups + blockSize - 1) / blockSize * blockSize)
		offsets = append(offsets, middle, middle+mib)
	}
	// A grown volume keeps the groups of its first size. That was a whole number of GiB, so the
	// middle group began at a multiple of 512 MiB. No group is larger than 1 TiB less a block.
	for n := int64(1); n <= 256; n++ {
		offsets = append(offsets, n*512*mib)
	}
	return append(offsets, 1<<40-blockSize)
}

func spread(size int64) []int64 {
	offsets := make([]int64, 256)
	for i := range offsets {
		offsets[i] = size / int64(len(offsets)) * int64(i)
	}
	return offsets
}
