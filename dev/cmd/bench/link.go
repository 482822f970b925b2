package main

import (
	"net"
	"time"

	"github.com/ferry-migrate/ferry/dev/servers"
)

// slowLink listens on loopback and passes each connection on to a server, adding a round trip's delay.
func slowLink(server string, roundTrip time.Duration) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(servers.Host, "0"))
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			go delay(near, far, roundTrip/2)
			go delay(far, near, roundTrip/2)
		}
	}()
	return listener, nil
}

// delay holds enough on the way that the link is slow to answer but not narrow.
func delay(from, to net.Conn, by time.Duration) {
	type packet struct {
		bytes []byte
		due   time.Time
	}
	const packets, packetBytes = 512, 64 << 10
	inFlight, free := make(chan packet, packets), make(chan []byte, packets)
	for range packets {
		free <- nil
	}
	go func() {
		defer to.Close()
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.bytes) // the other direction sees a closed connection too
			free <- p.bytes
		}
	}()
	defer close(inFlight)
	for buffer := range free {
		if buffer == nil {
			buffer = make([]byte, packetBytes)
		}
		n, err := from.Read(buffer[:packetBytes])
		if err != nil {
			return
		}
		inFlight <- packet{buffer[:n], time.Now().Add(by)}
	}
}
