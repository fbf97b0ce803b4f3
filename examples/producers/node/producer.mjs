// Stores an order and its events in one transaction, with pg.
import pg from "pg";

const event = JSON.stringify({ note: 'say "grüezi" to C:\\temp' });
const receipt = Buffer.from(Array.from({ length: 256 }, (_, i) => i));

// A transaction needs one client. On a pool, each query could take another connection.
const client = new pg.Client(process.env.DATABASE_URL);
await client.connect();
try {
  await client.query("BEGIN");
  const { rows } = await client.query("INSERT INTO orders (total) VALUES (100) RETURNING id");
  const key = `order-${rows[0].id}`;
  await client.query("SELECT outbox.enqueue('orders', $1, $2, $3)", [key, event, { "content-type": "application/json" }]);
  // pg sends no types, so bytes need the cast.
  await client.query("SELECT outbox.enqueue('orders', $1, $2::bytea)", [key, receipt]);
  await client.query("COMMIT");
} finally {
  await client.end();
}
