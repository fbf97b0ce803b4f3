// Package interop tests the outbox with other people's tools: drivers, migration tools, Debezium
// and the CloudEvents SDK. It is a module of its own, so that they stay out of the main go.mod.
package interop
