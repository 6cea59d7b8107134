package sim

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Program is run by this process on behalf of a command inside a machine.
type Program func(args []string) (output string, code int)

// relay sends its arguments to a port, and gets back an exit code and the output.
const relay = `#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/%d
printf '%%s\0' "$#" "$@" >&3
read -r code <&3
cat <&3
exit "${code:-1}"
`

// Provide puts a command at a path inside the machine, until it powers off.
func (m *Machine) Provide(path string, program Program) error {
	return m.Do(func() error {
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp4", "127.0.0.1:0")
		if err != nil {
			return err
		}
		m.listeners = append(m.listeners, listener)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go program.serve(conn)
			}
		}()
		return writeFile(path, fmt.Sprintf(relay, listener.Addr().(*net.TCPAddr).Port), 0o755)
	})
}

func (p Program) serve(conn net.Conn) {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	var words []string
	for count := 0; len(words) <= count; {
		word, err := reader.ReadString(0)
		if err != nil {
			return
		}
		words = append(words, strings.TrimSuffix(word, "\x00"))
		count, _ = strconv.Atoi(words[0]) // relay wrote it
	}
	output, code := p(words[1:])
	fmt.Fprintf(conn, "%d\n%s", code, output)
}

// Share shows a directory of this computer inside the machine, read-only.
func (m *Machine) Share(source, point string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "share", Path: source, Err: err}
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	return m.Do(func() error {
		if err := os.MkdirAll(point, 0o755); err != nil {
			return err
		}
		return os.NewSyscallError("mount "+point, unix.MoveMount(tree, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH))
	})
}
