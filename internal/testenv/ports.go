package testenv

import (
	"math/rand/v2"
	"net"
)

// FreePorts returns the first of count consecutive free ports. They lie below the range that
// the kernel gives to clients, so that no client takes one while its server restarts.
func FreePorts(count int) int {
	for {
		first := 10000 + rand.IntN(22000)
		if portsFree(first, count) {
			return first
		}
	}
}

func portsFree(first, count int) bool {
	for port := first; port < first+count; port++ {
		listener, err := net.Listen("tcp", Address(port))
		if err != nil {
			return false
		}
		listener.Close()
	}
	return true
}
