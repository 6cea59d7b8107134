//go:build !linux

package tool

import "syscall"

func diesWithAgent() *syscall.SysProcAttr { return nil }
