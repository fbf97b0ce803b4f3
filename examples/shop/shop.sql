CREATE SCHEMA shop;

-- An order reserves its total, and the balance consumer later takes it.
CREATE TABLE shop.wallet (
    customer integer PRIMARY KEY,
    opening  integer NOT NULL,
    balance  integer NOT NULL,
    reserved integer NOT NULL DEFAULT 0,
    CONSTRAINT enough_balance CHECK (reserved <= balance)
);
INSERT INTO shop.wallet SELECT n, 50 * n * n, 50 * n * n FROM generate_series(1, 20) n;

CREATE TABLE shop.stock (product integer PRIMARY KEY, shipped integer NOT NULL DEFAULT 0);
INSERT INTO shop.stock SELECT generate_series(1, 5);

CREATE TABLE shop.coupon (code text PRIMARY KEY, redeemed integer NOT NULL DEFAULT 0);
INSERT INTO shop.coupon VALUES ('WELCOME');

CREATE TABLE shop.orders (
    id       text PRIMARY KEY,
    customer integer NOT NULL,
    product  integer NOT NULL,
    quantity integer NOT NULL,
    total    integer NOT NULL,
    coupon   text NOT NULL
);

CREATE TABLE shop.dead_letter (
    consumer   text,
    message_id text,
    cause      text NOT NULL,
    PRIMARY KEY (consumer, message_id)
);
