import java.sql.DriverManager;
import java.sql.SQLException;

/** Stores an order and its events in one transaction, with JDBC. */
public class Producer {
    public static void main(String[] args) throws SQLException {
        var event = "{\"note\":\"say \\\"gr\u00fcezi\\\" to C:\\\\temp\"}";
        var receipt = new byte[256];
        for (int i = 0; i < receipt.length; i++) {
            receipt[i] = (byte) i;
        }

        try (var connection = DriverManager.getConnection(System.getenv("JDBC_URL"));
             var insert = connection.prepareStatement("INSERT INTO orders (total) VALUES (100) RETURNING id");
             var enqueue = connection.prepareStatement("SELECT outbox.enqueue('orders', ?, ?, ?::jsonb)")) {
            connection.setAutoCommit(false);
            var order = insert.executeQuery();
            order.next();
            enqueue.setString(1, "order-" + order.getLong("id"));

            enqueue.setString(2, event);
            enqueue.setString(3, "{\"content-type\": \"application/json\"}");
            enqueue.execute();

            enqueue.setBytes(2, receipt);
            enqueue.setString(3, null);
            enqueue.execute();
            connection.commit();
        }
    }
}
