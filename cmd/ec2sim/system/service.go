package system

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const restartDelay = time.Second

// A service is a unit from one start until it stops for good. System.mu guards state and current.
type service struct {
	stop context.CancelFunc
	// started is closed when the start has succeeded or failed, and done when nothing of it runs.
	started, done chan struct{}
	startErr      error

	state   string
	current *invocation
}

// Start starts a unit unless it is running. The function that it returns waits for the outcome.
func (s *System) Start(name string) (wait func() error, err error) {
	u, err := s.unit(unitName(name))
	if err != nil {
		return nil, err
	}
	if !strings.HasSuffix(u.name, ".service") {
		return func() error { return nil }, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.services[u.name]
	if running == nil || running.state == "inactive" || running.state == "failed" {
		ctx, stop := context.WithCancel(context.Background())
		running = &service{stop: stop, started: make(chan struct{}), done: make(chan struct{}), state: "activating"}
		s.services[u.name] = running
		go s.supervise(ctx, u, running)
	}
	return func() error {
		<-running.started
		return running.startErr
	}, nil
}

func (s *System) unit(name string) (u unit, err error) {
	err = s.machine.Do(func() (err error) {
		u, err = readUnit(name)
		return err
	})
	return u, err
}

// Stop returns once a unit has stopped.
func (s *System) Stop(name string) {
	s.mu.Lock()
	running := s.services[unitName(name)]
	s.mu.Unlock()
	if running != nil {
		running.stop()
		<-running.done
	}
}

// State is what `systemctl is-active` prints.
func (s *System) State(name string) string {
	state, _ := s.status(unitName(name))
	return state
}

func (s *System) status(name string) (string, *invocation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.services[name]; running != nil {
		return running.state, running.current
	}
	return "inactive", nil
}

func (s *System) supervise(ctx context.Context, u unit, running *service) {
	defer close(running.done)
	var settled sync.Once
	report := func(state string, current *invocation, startErr error) {
		s.mu.Lock()
		running.state, running.current = state, current
		s.mu.Unlock()
		settled.Do(func() {
			running.startErr = startErr
			close(running.started)
		})
	}
	for {
		current, err := s.invoke(ctx, u)
		if current == nil {
			report("failed", nil, err)
			return
		}
		if err == nil && current.remains() {
			report("active", current, nil)
			current.await(ctx)
		}
		code := current.end(err == nil)
		switch {
		case ctx.Err() != nil:
			report("inactive", nil, err)
		case u.restartsAfter(code):
			report("activating", nil, err)
			time.Sleep(restartDelay)
			continue
		case code != 0:
			report("failed", nil, err)
		default:
			report("inactive", nil, err)
		}
		return
	}
}

// restartsAfter takes an exit code, which is -1 after a signal.
func (u unit) restartsAfter(code int) bool {
	if slices.Contains(u.list("RestartPreventExitStatus"), strconv.Itoa(code)) {
		return false
	}
	return map[string]bool{"always": true, "on-failure": code != 0, "on-abnormal": code < 0, "on-abort": code < 0}[u.setting("Restart")]
}

// startRequired starts the services that a unit both requires and is ordered after, and waits for them.
func (s *System) startRequired(ctx context.Context, u unit) error {
	for _, name := range u.list("Requires") {
		if !strings.HasSuffix(name, ".service") || !slices.Contains(u.list("After"), name) {
			continue
		}
		wait, err := s.Start(name)
		if err != nil {
			return err
		}
		outcome := make(chan error, 1)
		go func() { outcome <- wait() }()
		select {
		case err = <-outcome:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("it requires %s: %w", name, err)
		}
	}
	return ctx.Err()
}
