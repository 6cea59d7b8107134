package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
)

// ResolveNames gives the machine a DNS server that answers from Route 53's records as they are now.
func (m *Machine) ResolveNames() error {
	const server, settings = "127.0.0.53", "/etc/resolv.conf"
	return m.Do(func() error {
		conn, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp4", server+":53")
		if err != nil {
			return err
		}
		m.listeners = append(m.listeners, conn)
		go m.cloud.serveDNS(conn)
		return errors.Join(os.RemoveAll(settings), writeFile(settings, "nameserver "+server+"\n", 0o644))
	})
}

func (c *Cloud) serveDNS(conn net.PacketConn) {
	query := make([]byte, 512)
	for {
		n, client, err := conn.ReadFrom(query)
		if err != nil {
			return
		}
		if reply := c.answerDNS(query[:n]); reply != nil {
			_, _ = conn.WriteTo(reply, client) // a client asks again
		}
	}
}

// answerDNS handles a query with one question, laid out as in RFC 1035 section 4.1.
func (c *Cloud) answerDNS(query []byte) []byte {
	const (
		headerSize, typeAndClassSize = 12, 4
		answered, noSuchName         = 0x8580, 0x8583
		nameOfQuestion               = 0xc000 | headerSize
	)
	var labels []string
	end := headerSize
	for end < len(query) && query[end] != 0 {
		next := end + 1 + int(query[end])
		labels, end = append(labels, string(query[end+1:min(next, len(query))])), next
	}
	if end += 1 + typeAndClassSize; end > len(query) {
		return nil
	}
	question, typeAndClass := query[headerSize:end], query[end-typeAndClassSize:end]

	var record Record
	var found bool
	c.With(func() { record, found = c.Records[normalName(strings.Join(labels, "."))] })
	put := binary.BigEndian.AppendUint16
	reply := func(flags, answers uint16) []byte {
		header := []byte{query[0], query[1]}
		for _, field := range []uint16{flags, 1, answers, 0, 0} {
			header = put(header, field)
		}
		return append(header, question...)
	}
	if !found {
		return reply(noSuchName, 0)
	}
	if record.Type != map[uint16]string{1: "A", 28: "AAAA"}[binary.BigEndian.Uint16(typeAndClass)] {
		return reply(answered, 0)
	}
	address := netip.MustParseAddr(record.Value).AsSlice()
	answer := append(put(reply(answered, 1), nameOfQuestion), typeAndClass...)
	answer = binary.BigEndian.AppendUint32(answer, uint32(record.TTL))
	return append(put(answer, uint16(len(address))), address...)
}
