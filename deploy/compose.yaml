# Postgres, NATS and the relay, to try things out: docker compose -f deploy/compose.yaml up
# The database is postgres://postgres:outbox@127.0.0.1/shop.
name: outbox-relay

x-relay: &relay
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  environment:
    OUTBOX_DATABASE_URL: postgres://postgres:outbox@postgres/shop
    OUTBOX_SINK: nats://nats:4222
    OUTBOX_CREATE_TOPICS: "true"
    OUTBOX_HTTP_LISTEN: 0.0.0.0:9464

services:
  postgres:
    image: postgres:18
    environment: {POSTGRES_PASSWORD: outbox, POSTGRES_DB: shop}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    # By TCP, because during its first set-up the server answers on its socket alone.
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1], interval: 1s, retries: 60}

  nats:
    image: nats:2.15
    command: [--jetstream, --store_dir=/data]
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]

  migrate:
    <<: *relay
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *relay
    ports: ["127.0.0.1:9464:9464"]
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on:
      migrate: {condition: service_completed_successfully}

volumes:
  postgres:
  nats:
