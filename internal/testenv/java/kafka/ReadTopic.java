import java.io.BufferedOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Base64;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints a whole topic, as Kafka's own consumer reads it. Arguments: servers, topic. */
public class ReadTopic {
    public static void main(String[] args) {
        var out = new PrintStream(new BufferedOutputStream(System.out));
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "allow.auto.create.topics", false, "fetch.max.wait.ms", 10);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(args[1]).stream()
                .map(info -> new TopicPartition(info.topic(), info.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    int chosen = record.key() == null ? -1 : BuiltInPartitioner.partitionForKey(record.key(), partitions.size());
                    out.print("record " + record.partition() + " " + chosen + field(record.key()) + field(record.value()));
                    for (var header : record.headers()) {
                        out.print(field(header.key().getBytes(StandardCharsets.UTF_8)) + field(header.value()));
                    }
                    out.println();
                }
            }
        }
        out.flush();
    }

    static String field(byte[] value) {
        return value == null ? " -" : " " + Base64.getEncoder().encodeToString(value);
    }
}
