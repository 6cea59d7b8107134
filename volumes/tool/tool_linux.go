package tool

import "syscall"

// diesWithAgent is needed because a killed agent loses its lock, so its tools must not write on beside the next run's.
func diesWithAgent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
