package daemon

import "context"

// A job is work in the background. The zero value has ended.
type job struct {
	cancel func()
	done   chan struct{}
}

func start(ctx context.Context, work func(context.Context)) job {
	ctx, cancel := context.WithCancel(ctx)
	j := job{cancel, make(chan struct{})}
	go func() {
		defer close(j.done)
		defer cancel()
		work(ctx)
	}()
	return j
}

func (j job) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return j.done != nil
	}
}

// interrupt asks the job to end.
func (j job) interrupt() {
	if j.running() {
		j.cancel()
	}
}

// stop also waits for that, until ctx ends.
func (j job) stop(ctx context.Context) {
	if !j.running() {
		return
	}
	j.cancel()
	select {
	case <-j.done:
	case <-ctx.Done():
	}
}
