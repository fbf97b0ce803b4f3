package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/internal/consume"
	"github.com/outboxrelay/outbox-relay/outbox"
)

// effect is a consumer's work on one order. None of them is idempotent: the inbox sees to that.
type effect func(context.Context, pgx.Tx, order) error

var effects = map[string]effect{
	"inventory": func(ctx context.Context, tx pgx.Tx, o order) error {
		return oneRow(tx.Exec(ctx, `UPDATE shop.stock SET shipped = shipped + $2 WHERE product = $1`, o.Product, o.Quantity))
	},
	"balance": func(ctx context.Context, tx pgx.Tx, o order) error {
		return oneRow(tx.Exec(ctx, `UPDATE shop.wallet SET balance = balance - $2, reserved = reserved - $2 WHERE customer = $1`, o.Customer, o.Total))
	},
	"coupons": func(ctx context.Context, tx pgx.Tx, o order) error {
		if o.Coupon == "" {
			return nil
		}
		return oneRow(tx.Exec(ctx, `UPDATE shop.coupon SET redeemed = redeemed + 1 WHERE code = $1`, o.Coupon))
	},
}

var errBadOrder = errors.New("the order is malformed, or names something that does not exist")

func oneRow(tag pgconn.CommandTag, err error) error {
	if err == nil && tag.RowsAffected() != 1 {
		return errBadOrder
	}
	return err
}

type consumer struct {
	pool   *pgxpool.Pool
	name   string
	effect effect
}

func runConsumer(ctx context.Context, pool *pgxpool.Pool, brokerURL, name string) error {
	c := consumer{pool, name, effects[name]}
	if c.effect == nil || brokerURL == "" {
		return errUsage
	}
	subscription := consume.Subscription{URL: brokerURL, Topic: ordersTopic, Group: name, Handle: c.handle}
	for err := subscription.Run(ctx); err != nil; err = subscription.Run(ctx) {
		log.Printf("%s waits for the broker: %v", name, err)
		time.Sleep(time.Second)
	}
	return nil
}

const maxAttempts = 3

// handle gives up only on an order that is itself at fault. Any other error, such as an outage,
// leaves the message unacknowledged.
func (c consumer) handle(ctx context.Context, delivery consume.Delivery) error {
	for attempt := 1; ; attempt++ {
		_, err := outbox.ProcessOnce(ctx, c.pool, c.name, delivery.ID, func(tx pgx.Tx) error {
			var o order
			if json.Unmarshal(delivery.Payload, &o) != nil {
				return errBadOrder
			}
			return c.effect(ctx, tx, o)
		})
		if err != nil {
			log.Printf("%s: attempt %d at message %q: %v", c.name, attempt, delivery.ID, err)
		}
		if !errors.Is(err, errBadOrder) {
			return err
		}
		if attempt == maxAttempts {
			return c.deadLetter(ctx, delivery, err)
		}
		time.Sleep(10 * time.Millisecond << attempt)
	}
}

// deadLetter marks the message, records it and publishes it aside, all or none.
func (c consumer) deadLetter(ctx context.Context, delivery consume.Delivery, cause error) error {
	_, err := outbox.ProcessOnce(ctx, c.pool, c.name, delivery.ID, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO shop.dead_letter VALUES ($1, $2, $3)`, c.name, delivery.ID, cause.Error()); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{
			Topic: deadLetterTopic, Payload: delivery.Payload, Headers: map[string]string{"consumer": c.name, "cause": cause.Error()},
		})
		return err
	})
	return err
}
