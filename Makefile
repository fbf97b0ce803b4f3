# Debian puts PgBouncer here.
export PATH := $(PATH):/usr/sbin

LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0 run
TEST := go test -race -count=1 -parallel=6 -timeout=30m
DATABASE_PACKAGES := ./outbox/... ./relay/...
SEED := 1

.PHONY: test test-matrix chaos bench lint services

# Every test, on real servers that the tests download, start and stop.
test: services
	TEST_SERVICES=1 $(TEST) ./...

# The database's tests again, on the oldest and the newest Postgres, and through PgBouncer.
test-matrix: services
	TEST_SERVICES=1 TEST_POSTGRES=14 $(TEST) $(DATABASE_PACKAGES)
	TEST_SERVICES=1 TEST_POSTGRES=18 TEST_PGBOUNCER=1 $(TEST) $(DATABASE_PACKAGES)

# One long fault run per broker. BROKER=Kafka picks one, and SEED another schedule.
chaos: services
	TEST_SERVICES=1 go test -count=1 -timeout=2h -v -run 'TestChaos/$(BROKER)' ./internal/chaos \
		-chaos.seed=$(SEED) -chaos.messages=340000 -chaos.faults=100

# ARGS=-help lists the choices.
bench: services
	go -C bench run . $(ARGS)

lint:
	go vet ./...
	go -C bench vet ./...
	$(LINT) ./...
	cd bench && $(LINT) ./...

services:
	@.ci/install
