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
	unit unit
	stop context.CancelFunc
	// started is closed when the start has succeeded or failed, and done when nothing of it runs.
	started, done chan struct{}
	startErr      error

	state   string
	current *invocation
}

// start starts a unit unless it is running. The function that it returns waits for the outcome.
func (s *System) start(name string) (wait func() error, err error) {
	u, err := s.unit(name)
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
		running = &service{unit: u, stop: stop, started: make(chan struct{}), done: make(chan struct{}), state: "activating"}
		s.services[u.name] = running
		go s.supervise(ctx, running)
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

// followers returns the services whose setting, such as PartOf, names a unit.
func (s *System) followers(setting, name string) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other, running := range s.services {
		if running.state != "inactive" && slices.Contains(running.unit.list(setting), name) {
			names = append(names, other)
		}
	}
	return names
}

// stop returns once a unit has stopped.
func (s *System) stop(name string) {
	s.mu.Lock()
	running := s.services[name]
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

func (s *System) supervise(ctx context.Context, running *service) {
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
		current, err := s.invoke(ctx, running.unit)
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
		case running.unit.restartsAfter(code):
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

// startRequired starts, and waits for, the services that a unit both requires and is ordered after,
// and those that it wants and that are ordered before it.
func (s *System) startRequired(ctx context.Context, u unit) error {
	names := slices.DeleteFunc(u.list("Requires"), func(name string) bool { return !slices.Contains(u.list("After"), name) })
	for _, name := range u.wanted {
		if wanted, err := s.unit(name); err == nil && slices.Contains(wanted.list("Before"), u.name) {
			names = append(names, name)
		}
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".service") }) {
		wait, err := s.start(name)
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
