import org.flywaydb.core.Flyway;

/** Runs Flyway with its defaults. Arguments: a JDBC URL, a folder. */
public class Migrate {
    public static void main(String[] args) {
        Flyway.configure().dataSource(args[0], null, null).locations("filesystem:" + args[1]).load().migrate();
    }
}
