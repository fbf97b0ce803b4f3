// Package chaos holds the fault harness, as tests: real relay processes, Postgres and brokers,
// concurrent writers, and a seeded schedule of faults. Package history judges the result.
package chaos
