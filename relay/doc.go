// Package relay moves committed messages from an outbox to their sinks. Any number of relays
// may work on one outbox.
//
// # Order
//
// A trigger numbers each message as its transaction commits, and adds it to the queue in one of
// 16 lanes, chosen by its strand: the hash of its topic and key. A lane turn locks some lanes
// with SKIP LOCKED, publishes the lowest waiting numbers of each, and writes a receipt for each
// run of them, all in one transaction. A strand is therefore with one worker at a time, in
// commit order.
//
// # Failures
//
// When a message fails, it and the rest of its strand move to the parked table under a hold.
// While the hold exists, lane turns park the strand's later messages too. A retry turn locks
// holds that are due and publishes their parked messages. It needs no lane, so a sink or topic
// that is slow or broken delays no other.
//
// Three rules keep the two kinds of turn apart:
//   - Only a lane's lock holder changes its progress, or removes or parks its pending rows.
//   - Only a hold's lock holder publishes its parked rows.
//   - Every change to holds or parked rows happens under one short lock, taken in the round trip
//     that commits. So a strand has a hold exactly when it has parked rows.
//
// # Time
//
// Every transaction carries a deadline that the relay, the server and the other relays each
// enforce. A relay that stalls loses its locks; whatever it still sends is a duplicate.
package relay
