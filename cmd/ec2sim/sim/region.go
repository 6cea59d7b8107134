package sim

import (
	"context"
	"net"
	"net/http"
	"time"
)

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

// Reach lets the machine call another region, as MoveRegion returned it. That region lasts until the machine powers off.
func (m *Machine) Reach(region string, other *Cloud) error {
	home, there := m.cloud.Handler(m.Instance), other.Handler(m.Instance)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if match := signingRegion.FindStringSubmatch(r.Header.Get("Authorization")); match != nil && match[1] == region {
			there.ServeHTTP(w, r)
		} else {
			home.ServeHTTP(w, r)
		}
	})}
	return m.Do(func() error {
		m.listeners[0].Close() // powerOn's server
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp4", listenAddress)
		if err != nil {
			return err
		}
		m.listeners = append(m.listeners, server, closer(other.Close))
		go server.Serve(listener) //nolint:errcheck // it returns when the machine powers off
		return nil
	})
}
