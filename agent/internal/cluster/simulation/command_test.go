package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"nodeagent/agent/internal/cluster/act"
	"nodeagent/agent/internal/cluster/decide"
	"nodeagent/cmd/ec2sim/sim"
)

// A request is a command line.
type request struct {
	// Without a Set, it is a roll.
	decide.RollOptions
	Set, From          string
	Partial, ForceLock bool
}

func (r request) restores() bool { return r.Set != "" }

func (r request) namesSets() bool { return strings.HasPrefix(r.Set, "set-") }

// A command is one process on a workstation.
type command struct {
	request
	world *world
	name  string
	salt  uint64

	// upset befalls it after upsetIn calls.
	upset                         string
	upsetIn                       int
	upsetCountsChanges, lacksLock bool
	frozenUntil                   time.Time
	interrupt                     func()

	started time.Time
	// first has the instance that served each node when it started.
	first []*agent
	// absent has the nodes that were scaled to zero before its first change, and so may be no part of the cluster.
	absent []*node
	// worked has the actions that AWS has answered.
	worked []string
	// passes counts its good reads of the cluster, and blind means that a call of the present one has failed.
	passes, lastVeryOld int
	blind               bool
	lastRead            string
	// deniedStates means that its last read of the published states was denied.
	deniedStates bool
	// looks has when it last read the groups, and the time before. changed is when it first and last changed something.
	looks, changed [2]time.Time

	done, dead bool
	err        error
	// plan has a restore's new volumes.
	plan []string
}

func (w *world) launch(r request) *command {
	c := &command{request: r, world: w, name: fmt.Sprint("command ", len(w.commands)+1), salt: w.random.Uint64(), started: time.Now(), lastVeryOld: -9}
	for _, n := range w.nodes {
		if c.first = append(c.first, n.server()); n.scaledAway() || time.Since(n.zeroAt) < 2*time.Minute {
			c.absent = append(c.absent, n)
		}
	}
	if w.traced {
		w.log("%s starts: %+v", c.name, r)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	c.interrupt, w.commands = func() { cancel(errors.New("interrupt signal received")) }, append(w.commands, c)
	random := rand.New(rand.NewPCG(w.seed, uint64(len(w.commands))))
	go func() {
		defer func() { c.done = true }()
		c.err = c.execute(ctx, random, c.logger())
		if !c.dead {
			w.log("%s ends: %v", c.name, c.err)
			w.checkExit(c)
		}
	}()
	synctest.Wait()
	return c
}

func (c *command) execute(ctx context.Context, random *rand.Rand, log *zap.SugaredLogger) error {
	aws := sim.Direct{Cloud: c.world.cloud, Around: c.around, History: c.world.history}
	e := &act.Executor{Region: sim.Region, EC2: aws, AutoScaling: aws, Parameters: aws, Log: log, Random: random, Who: c.name}
	// The real pace is quicker at first. Slower ones see fewer of the states between, and cost less.
	base := []time.Duration{2 * time.Second, 4 * time.Second, 4 * time.Second}[random.IntN(3)]
	e.Pace = func(waited time.Duration) time.Duration {
		return base + min(waited/4, 8*time.Second) + time.Duration(random.Int64N(int64(time.Second)))
	}
	if !c.restores() {
		_, err := e.Roll(ctx, c.RollOptions, c.ForceLock, func([]decide.RollNode) error { return nil })
		return err
	}
	restore, err := decide.NewRestore(decide.RestoreOptions{Selection: c.Selection, Set: c.Set, From: c.From, Partial: c.Partial, Timeout: c.Timeout})
	if err == nil {
		err = e.PlanRestore(ctx, restore)
	}
	if err == nil {
		err = e.RunRestore(ctx, restore, c.ForceLock, c.Timeout)
	}
	if err != nil {
		return err
	}
	for _, n := range restore.Nodes {
		for _, v := range n.Volumes {
			c.plan = append(c.plan, v.ID)
		}
	}
	c.world.checkRestored(c)
	return e.FinishRestore(ctx, restore)
}

func (c *command) logger() *zap.SugaredLogger {
	if !c.world.traced {
		return zap.NewNop().Sugar()
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "text", NameKey: "group"})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(c), zap.InfoLevel)).Sugar()
}

// Write takes a line of the log.
func (c *command) Write(line []byte) (int, error) {
	if !c.dead {
		c.world.log("%s: %s", c.name, strings.TrimSpace(string(line)))
	}
	return len(line), nil
}

// covers reports whether the command is to change a node.
func (c *command) covers(n *node) bool {
	return len(c.Groups) == 0 || slices.Contains(c.Groups, n.Name)
}

// gates reports whether a roll waits for a node.
func (c *command) gates(n *node) bool {
	return c.Cluster != "" && !slices.Contains(c.absent, n) || c.Cluster == "" && c.covers(n)
}

func (c *command) locks() bool { return !c.lacksLock && (c.Cluster != "" || c.restores()) }
