package testenv

import (
	"math/rand/v2"
	"net"
	"sync"
)

// reservations keeps a UDP socket on each port handed out, until the process ends. A server
// leaves its TCP port unbound while it starts or is down, and another test could pick it then.
var reservations sync.Map

// FreePorts returns the first of count consecutive free ports. They lie below the range that
// the kernel gives to clients, so that no client takes one while its server restarts.
func FreePorts(count int) int {
	for {
		first := 10000 + rand.IntN(22000)
		if reserve(first, count) {
			return first
		}
	}
}

func reserve(first, count int) bool {
	for port := first; port < first+count; port++ {
		reservation, err := net.ListenPacket("udp", Address(port))
		if err != nil {
			return false
		}
		reservations.Store(port, reservation)
		listener, err := net.Listen("tcp", Address(port))
		if err != nil {
			return false
		}
		listener.Close()
	}
	return true
}
